"""`corral project ...`, which lists projects and sets their quotas."""

from app.cli.options import NO_QUOTA, Commands, Options, add_command, add_group, add_json, quota
from app.cli.output import print_json, print_table
from corral._internal.connection import Json, path
from corral.client import Client


def add_commands(commands: Commands) -> None:
    verbs = add_group(commands, "project", "List projects, and set their quotas.")
    add_json(add_command(verbs, "list", list_projects))
    parser = add_command(verbs, "update", update)
    parser.add_argument("name", metavar="PROJECT")
    parser.add_argument("--max-slots", type=quota, required=True, metavar="N", help="its quota, or `none`")
    add_json(parser)


def list_projects(options: Options) -> None:
    """List the projects that you may see."""
    projects = Client().items("/v1/projects", "projects")
    if options.json:
        print_json({"projects": projects})
    else:
        _print_projects(projects)


def update(options: Options) -> None:
    """Set a project's quota."""
    body = {"maxSlots": None if options.max_slots == NO_QUOTA else options.max_slots}
    project = Client().call("PATCH", path("v1", "projects", options.name), body)
    if options.json:
        print_json(project)
    else:
        _print_projects([project])


def _print_projects(projects: list[Json]) -> None:
    rows = [[project["name"].removeprefix("projects/"), project.get("maxSlots", "")] for project in projects]
    print_table(["PROJECT", "QUOTA"], rows)
