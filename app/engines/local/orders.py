"""Turns a launch into the supervisor's order, adding what only this machine knows."""

import functools
import os
import pwd
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

from app.domain.settings import Settings
from app.engines.interface import Launch, Scratch
from app.engines.local.files import TaskFiles
from app.engines.local.supervisor.protocol import ScratchOrder, StartOrder, TaskUser
from app.engines.local.users import others_can_reach

# Corral's own Python comes last, so that `python` means something on a system that has only `python3`.
_PATH = f"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{os.path.dirname(sys.executable)}"


_WORK_IN_TASK = "/run/corral/work"


def start_order(
    launch: Launch,
    user: pwd.struct_passwd | None,
    device_variables: Mapping[str, str],
    files: TaskFiles,
    settings: Settings,
) -> StartOrder:
    # Under a folder such as /root the user could not reach its own, so it sees them in another place.
    hidden = user is not None and user.pw_uid != 0 and not others_can_reach(Path(files.work))

    def seen(path: str) -> str:
        return _WORK_IN_TASK + path.removeprefix(files.work) if hidden else path

    home = files.home(launch.node, launch.rank) if launch.node and launch.at_home else None
    output = home if home and launch.owner == launch.node else files.folder(launch.owner)
    cwd = launch.working_directory or seen(home or output)
    env = {**_base_variables(user), **launch.inherited_env, **device_variables, "PWD": cwd}
    env |= {"CORRAL_OUTPUT_DIR": seen(output), "CORRAL_STOP_FILE": seen(files.stop_file(launch.task_id))}
    if launch.node:
        env["CORRAL_DISKS_DIR"] = seen(files.disks(launch.node))
    if home:
        env["HOME"] = launch.inherited_env.get("HOME", seen(home))
    argv, scripts = list(launch.argv), {}
    if launch.script:
        path = f"{files.folder(launch.owner)}/{'startup' if launch.lasting else 'shutdown'}-script-{launch.rank}"
        argv, scripts = [*_interpreter(launch.script), seen(path)], {path: launch.script}
    return StartOrder(
        id=launch.task_id,
        owner=str(launch.owner),
        argv=argv,
        cwd=cwd,
        user=_task_user(user, launch.may_be_root) if user else None,
        bind=[files.work, _WORK_IN_TASK] if hidden else None,
        env={**env, **launch.env},
        folders=[output, home] if home else [output],
        files=scripts,
        scratch=_scratch_order(launch.scratch) if launch.scratch else None,
        missing={**launch.missing},
        echoes=[*launch.echoes],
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


def _scratch_order(scratch: Scratch) -> ScratchOrder:
    return ScratchOrder(path=scratch.path, files={**scratch.files}, shared_memory=[*scratch.shared_memory])


def _task_user(user: pwd.struct_passwd, may_be_root: bool) -> TaskUser:
    groups = [group for group in os.getgrouplist(user.pw_name, user.pw_gid) if group or may_be_root]
    return TaskUser(uid=user.pw_uid, gid=user.pw_gid, groups=groups)


@functools.cache
def _base_variables(user: pwd.struct_passwd | None) -> dict[str, str]:
    variables = {"PATH": _PATH, "HOME": "/", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    try:
        user = user or pwd.getpwuid(os.getuid())
    except KeyError:
        return variables
    return {**variables, "HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}


def _interpreter(script: str) -> list[str]:
    """Read here rather than by the kernel, since the data folder may not allow programs to run from it."""
    first_line = script.partition("\n")[0]
    named = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []
    return named or [shutil.which("bash", path=_PATH) or "/bin/sh"]
