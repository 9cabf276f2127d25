"""`corral run` and `corral submit`."""

import argparse
import contextlib
import json
import os
import signal
import uuid
from collections.abc import Iterator

from app.cli.client import Client, CommandError, Json, path
from app.cli.following import LogPrinter, exit_code, job_route, outcome, wait_for_end
from app.cli.nodes import find_node
from app.cli.options import Commands, Options, add_command, add_json, add_project, duration, pair, read_text
from app.cli.output import note, print_json
from app.domain.environment import is_forwarded
from app.domain.names import camel_case, unique_keys

_FIELDS = "display_name pool replicas hosts priority time_limit max_retries stop_signal grace_period requeue request_id"
_RESOURCES = "slots cpus memory model filter"


def add_commands(commands: Commands) -> None:
    _add_job_options(add_command(commands, "run", run))
    parser = add_command(commands, "submit", submit)
    add_json(parser)
    _add_job_options(parser)


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND [ARGUMENT ...]"
    add = parser.add_argument
    add("-n", "--slots", type=int, metavar="N", help="devices for each task; 1 by default, and 0 is allowed")
    add("-r", "--replicas", type=int, metavar="N", help="copies of the task, started together")
    add("--cpus", type=float, metavar="N", help="CPUs for each task")
    add("--memory", metavar="SIZE", help="for each task, such as 16Gi; one that uses more is killed")
    add("--model", help="a part of the device's name, such as h100")
    add("--filter", help="a test of the device's attributes, such as 'memory >= 40Gi'")
    add("--pool", help="the first pool by default")
    add("--host", dest="hosts", action="append", metavar="HOST", help="run only on this host; repeatable")
    add("--node", help="run on this node's devices, one task for each worker")
    add("--name", dest="display_name", metavar="NAME", help="shown in the queue")
    add("-p", "--priority", type=int, metavar="N", help="-1000 to 1000, higher first")
    add("-t", "--time-limit", type=duration, metavar="TIME", help="for each attempt, such as 90m or 1:30:00")
    add("--max-retries", "--retries", type=int, metavar="N", help="further attempts after a failure")
    add("--no-requeue", dest="requeue", action="store_false", default=None, help="do not run it again if it is lost")
    add("--stop-signal", metavar="SIGNAL", help="SIGTERM by default")
    add("--grace-period", type=duration, metavar="TIME", help="between the stop signal and SIGKILL; 30s by default")
    add("-e", "--env", type=pair, action="append", default=[], metavar="NAME=VALUE", help="a variable; repeatable")
    add("--secret", action="append", default=[], metavar="NAME", help="pass this variable of yours as a secret")
    add("-l", "--label", type=pair, action="append", default=[], metavar="KEY=VALUE", help="repeatable")
    add("--clean-env", action="store_true", help="do not forward your environment")
    add("-C", "--working-directory", metavar="DIR", help="the current folder by default")
    add("--request-id", metavar="ID", help="submitting again with the same id returns the first job")
    add("-f", "--file", help="a JSON job as the API takes it, or - for standard input; options override it")
    add_project(parser)
    add("command", nargs=argparse.REMAINDER, help="a program and its arguments, or one quoted line for the shell")


def submit(options: Options) -> None:
    """Queue a job in the current folder and print its id."""
    client = Client()
    job = _send(client, options)
    if options.json:
        print_json(job)
    else:
        print(job["id"])


def run(options: Options) -> int:
    """Run a job in the current folder, show its output and exit with its code.

    Ctrl-C cancels the job. A hang-up only detaches from it."""
    client = Client()
    job = None
    try:
        with _interrupts_deferred():
            job = _send(client, options)
            printer = LogPrinter(client, job, {"follow": True, "firstAttempt": 1})
        waiting = job.get("waiting", {})
        if waiting.get("reason", "SCHEDULING") != "SCHEDULING":
            note(f"job {job['id']} is waiting. {waiting['message']}")
        printer.run()
    except KeyboardInterrupt:
        if job is None:
            raise
        note(f"cancelling job {job['id']}; press Ctrl-C again to leave without waiting for it")
        route = job_route(job) + ":cancel"
        client.persist(lambda: client.call("POST", route))
        printer.run()
    job = wait_for_end(client, job)
    if job["state"] != "SUCCEEDED":
        note(outcome(job))
    return exit_code(job)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A first Ctrl-C waits until the job has an id to cancel. A second does not."""
    interrupted = []

    def remember(*_: object) -> None:
        interrupted.append(True)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, remember)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt


def _send(client: Client, options: Options) -> Json:
    body = _job_body(options)
    if options.node:
        body["node"] = find_node(client, options.project, options.pool, options.node)["name"]
    project = body["node"].split("/")[1] if options.node else options.project
    # With an id, a submission whose answer was lost can be sent again safely.
    body.setdefault("requestId", str(uuid.uuid4()))
    return client.persist(lambda: client.call("POST", path("v1", "projects", project, "jobs"), body))


def _job_body(options: Options) -> Json:
    body = _read_job_file(options.file) if options.file else {}
    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    if words:
        is_shell_line = len(words) == 1 and len(words[0].split()) > 1 and not os.path.isfile(words[0])
        body["command"] = words[0] if is_shell_line else words
    elif "command" not in body:
        raise CommandError("give a command, as in: corral run -- python train.py")
    if missing := [name for name in options.secret if name not in os.environ]:
        name = missing[0].partition("=")[0]
        raise CommandError(f"--secret takes the name of a variable that is set, so that no value shows; export {name}")

    body |= _given(options, _FIELDS)
    additions = {
        "resources": _given(options, _RESOURCES),
        "env": dict(options.env),
        "labels": dict(options.label),
        "secrets": {name: os.environ[name] for name in options.secret},
        "inheritedEnv": {} if options.clean_env else _own_environment(),
    }
    for field, values in additions.items():
        if values and isinstance(body.get(field) or {}, dict):
            body[field] = {**(body.get(field) or {}), **values}
    folder = options.working_directory or body.get("workingDirectory") or "."
    try:
        body["workingDirectory"] = os.path.abspath(folder) if isinstance(folder, str) else folder
    except FileNotFoundError:
        raise CommandError("the current folder no longer exists; change to another") from None
    return body


def _given(options: Options, names: str) -> Json:
    return {camel_case(name): value for name in names.split() if (value := getattr(options, name)) is not None}


def _own_environment() -> dict[str, str]:
    found = {name: value for name, value in os.environ.items() if name and is_forwarded(name)}
    for name, value in list(found.items()):
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            note(f"the variable {name} is not UTF-8 text, so it is not forwarded")
            del found[name]
    return found


def _read_job_file(file: str) -> Json:
    try:
        job = json.loads(read_text(file), object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(job, dict):
        raise CommandError(f'{file} should hold one JSON object, such as {{"command": ["python", "train.py"]}}')
    return {camel_case(field): value for field, value in job.items()}
