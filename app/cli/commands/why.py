"""`corral why`, which explains why a job waits."""

from app.cli.job_text import outcome
from app.cli.options import Commands, Options, add_command, add_json
from app.cli.output import local_time, print_json, printable, short_name, short_names, time_until
from app.domain.units import parse_duration, rough_duration
from corral._internal.connection import Json
from corral._internal.routes import job_route_by_id
from corral._internal.text import counted
from corral.client import Client

_GENERAL_ADVICE = {
    "QUOTA": "It starts when some of that work ends, or an admin raises the quota.",
    "PAUSED": "An admin can run: corral pool resume {pool}",
    "ACCOUNT_DISABLED": "An admin can run: corral account enable {account}",
    "PARALLELISM": "To run more at once: corral update {id} --parallelism N",
    "IMPOSSIBLE": "Ask for less with `corral update {id}`, or cancel it.",
    "UNAVAILABLE": "`corral devices` shows what is wrong with each device, or who holds it.",
    "START_AFTER": "To queue it now: corral update {id} --begin +0s",
    "RESERVATION": "`corral reservation list` shows what is reserved, and until when.",
    "RESOURCES": "A higher priority would put it before others: corral update {id} --priority N",
}
"""What to do about each reason for waiting, when the server suggests nothing. The job fills in the braces."""
_FIRST_IN_LINE = "It is first in line, so a higher priority would help only against preemptible jobs."


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "why", why)
    parser.add_argument("id")
    add_json(parser)


def why(options: Options) -> None:
    """Say why a job waits, when it should start, and what would help."""
    job = Client().call("GET", job_route_by_id(options.id))
    waiting = job.get("waiting", {})
    if options.json:
        print_json(waiting)
    elif not waiting:
        print(printable(f"It is not waiting: {outcome(job)}"))
    else:
        for line in _explanation(job, waiting):
            print(printable(line))


def _explanation(job: Json, waiting: Json) -> list[str]:
    is_delayed = waiting["reason"] == "START_AFTER"
    ahead = f" behind {counted(waiting['jobsAhead'], 'other')}" if waiting["jobsAhead"] and not is_delayed else ""
    lines = [f"Job {job['id']} is waiting{ahead}. {short_names(waiting['message'])}"]
    if waiting["blockedBy"]:
        lines.append(f"In its way: {', '.join(map(short_name, waiting['blockedBy']))}.")
    start = waiting.get("estimatedStartTime")
    if start and waiting["estimateBasis"] == "HISTORY":
        when = f"in about {time_until(start)}, at {local_time(start)}"
        lines.append(f"It may start {when}. That is a guess, from how long similar jobs have run.")
    elif start:
        or_sooner = "" if is_delayed else ", or sooner if jobs end early"
        lines.append(f"It should start in {time_until(start)}, at {local_time(start)}{or_sooner}.")
    elif waiting["reason"] in ("RESOURCES", "PRIORITY"):
        lines.append("There is no estimate, as when work in its way has no time limit and no history.")
    for suggestion in waiting.get("suggestions", ()):
        lines += [suggestion["message"], f"  corral update {job['id']} {_as_option(suggestion['update'])}"]
    if "suggestions" not in waiting and waiting["reason"] in _GENERAL_ADVICE:
        is_first = waiting["reason"] == "RESOURCES" and not waiting["jobsAhead"]
        lines.append(_FIRST_IN_LINE if is_first else _GENERAL_ADVICE[waiting["reason"]].format(**job))
    return lines


def _as_option(change: Json) -> str:
    """The option of `corral update` that makes a change that the server has suggested."""
    if "timeLimit" in change:
        return f"--time-limit {rough_duration(parse_duration(change['timeLimit']))}"
    if "resources" in change:
        return f"--slots {change['resources']['slots']}"
    return "--preemptible"
