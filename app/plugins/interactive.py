"""Work that a person sits in front of: a shell, JupyterLab or TensorBoard. Each lets in only who has its gang's key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

from pydantic import Field, StringConstraints

from app.domain.validation import Duration
from app.plugins.messages import PluginMessage, read
from app.plugins.support import not_installed, python_of, run_runner
from corral.plugins import Gang, LaunchPlan, Plugin, Process, Request, Resources, Role, Seat

SHELL = "shell"


class Shell(PluginMessage):
    reattach: Annotated[Duration, Field(gt=0, le=86400)] = 900


class Program(PluginMessage):
    python: Annotated[str, StringConstraints(min_length=1)] = "python3"
    """One that has the program. The job's command is then more arguments for it."""


class TensorBoard(Program):
    logdir: Annotated[str, StringConstraints(min_length=1)]


def shell(request: Request) -> LaunchPlan:
    given, warnings = read(Shell, request.custom)

    def process(seat: Seat, gang: Gang) -> Process:
        settings = {"command": request.command, "reattach": given.reattach}
        return run_runner(seat, python_of(request.command), "shell", _door(seat, gang) | settings)

    return _plan("shell", process, request.resources, warnings, {})


def notebook(request: Request) -> LaunchPlan:
    given, warnings = read(Program, request.custom)

    def process(seat: Seat, gang: Gang) -> Process:
        place = [f"--ip={seat.address}", f"--port={seat.port}", "--ServerApp.port_retries=0"]
        quiet = ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.news_url="]
        command = [given.python, "-m", "jupyterlab", "--no-browser", "--allow-root", *place, *quiet, *request.command]
        return Process(command, {"JUPYTER_TOKEN": gang.key, "JUPYTER_RUNTIME_DIR": seat.scratch})

    return _plan("notebook", process, request.resources, warnings, not_installed("jupyterlab", "jupyterlab"))


def tensorboard(request: Request) -> LaunchPlan:
    given, warnings = read(TensorBoard, request.custom)

    def process(seat: Seat, gang: Gang) -> Process:
        settings = _door(seat, gang) | {"arguments": [f"--logdir={given.logdir}", *request.command]}
        return run_runner(seat, given.python, "tensorboard", settings, {"NO_GCE_CHECK": "true"})

    size = request.resources if request.slots_given else Resources(0, request.resources.cpus, request.resources.memory)
    return _plan("tensorboard", process, size, warnings, not_installed("tensorboard", "tensorboard"))


PLANS: Mapping[str, Plugin] = {SHELL: shell, "notebook": notebook, "tensorboard": tensorboard}


def _door(seat: Seat, gang: Gang) -> dict[str, object]:
    return {"address": seat.address, "port": seat.port, "key": gang.key}


def _plan(
    name: str,
    process: Callable[[Seat, Gang], Process],
    size: Resources,
    warnings: Sequence[str],
    missing: dict[str, str],
) -> LaunchPlan:
    # `python -m` words it without quotes.
    missing |= {sign.replace("'", ""): advice for sign, advice in missing.items()}
    return LaunchPlan([Role(name, 1, process, size)], name.upper(), warnings=warnings, missing=missing)
