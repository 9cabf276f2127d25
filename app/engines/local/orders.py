"""Turns a launch into the supervisor's order, adding what only this machine knows."""

import functools
import os
import pwd
import shutil
import signal
import sys
from collections.abc import Mapping

from app.domain.settings import Settings
from app.engines.interface import Launch
from app.engines.local.files import TaskFiles
from app.engines.local.supervisor.protocol import StartOrder

# Corral's own Python comes last, so that `python` means something on a system that has only `python3`.
_PATH = f"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{os.path.dirname(sys.executable)}"


def start_order(
    launch: Launch, device_variables: Mapping[str, str], files: TaskFiles, settings: Settings
) -> StartOrder:
    home = files.home(launch.node, launch.rank) if launch.node else None
    output = home if home and launch.owner == launch.node else files.folder(launch.owner)
    cwd = launch.working_directory or home or output
    env = {**_base_variables(), **launch.inherited_env, **device_variables, "PWD": cwd, "CORRAL_OUTPUT_DIR": output}
    env["CORRAL_STOP_FILE"] = files.stop_file(launch.task_id)
    if launch.node and home:
        env["CORRAL_DISKS_DIR"] = files.disks(launch.node)
        env["HOME"] = launch.inherited_env.get("HOME", home)
    argv, scripts = list(launch.argv), {}
    if launch.script:
        path = f"{files.folder(launch.owner)}/{'startup' if launch.lasting else 'shutdown'}-script-{launch.rank}"
        argv, scripts = [*_interpreter(launch.script), path], {path: launch.script}
    return StartOrder(
        id=launch.task_id,
        owner=str(launch.owner),
        argv=argv,
        cwd=cwd,
        env={**env, **launch.env},
        folders=[output, home] if home else [output],
        files=scripts,
        log_prefix=f"{files.logs(launch.owner)}/{launch.task_id}",
        log_limit=settings.limits.log_size,
        lasting=launch.lasting,
        time_limit=launch.time_limit,
        stop_file=files.stop_file(launch.task_id),
        stop_signal=signal.Signals[launch.stop_signal].value,
        grace_period=launch.grace_period,
        cgroup=settings.engine.cgroups,
        memory_limit=launch.memory_limit,
        host=launch.allocation.host,
        devices=list(launch.allocation.device_ids),
    )


@functools.cache
def _base_variables() -> dict[str, str]:
    variables = {"PATH": _PATH, "HOME": "/", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return variables
    return {**variables, "HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}


def _interpreter(script: str) -> list[str]:
    """Read here rather than by the kernel, since the data folder may not allow programs to run from it."""
    first_line = script.partition("\n")[0]
    named = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []
    return named or [shutil.which("bash", path=_PATH) or "/bin/sh"]
