"""Gives a task what its start order asks for, before it has a process."""

import time

from app.runtime.supervisor.folders import prepare_files
from app.runtime.supervisor.logs import TaskLog
from app.runtime.supervisor.protocol import StartOrder
from app.runtime.supervisor.scratch import Leftovers, make_scratch
from app.runtime.supervisor.stderr_diagnosis import StderrDiagnosis
from app.runtime.supervisor.task import Task, timestamp
from app.runtime.supervisor.tracking import Tracker


def take_order(task: Task, order: StartOrder, tracker: Tracker) -> None:
    """Fills in the task from its order. It gets a tree if it has a command."""
    task.order_time = timestamp()
    if order["argv"]:
        if "v2" in order["controllers"].values():
            tracker.use_controllers()
        task.tree = tracker.new_tree(order["cgroup"], order["user"]["uid"] if order["user"] else None)
    task.status.update({"host": order["host"], "devices": order["devices"], "tree": task.tree})
    if order["share_memory"]:
        task.status["share_memory"] = order["share_memory"]
    task.order = order | {"stdin": "", "files": {}, "scratch": None}
    task.owner = order["owner"]
    task.lasting = order["lasting"]
    task.stop_file = order["stop_file"]
    task.stop_signal = order["stop_signal"]
    task.grace_period = order["grace_period"]
    task.limit_warning = order["limit_warning"]
    task.log = TaskLog(order["log_prefix"], order["log_limit"])


def make_files(task: Task, order: StartOrder, scratch_folders: list[str]) -> None:
    """Raises CannotStart or OSError. Each scratch folder joins the list once made, so that a caller can undo it."""
    prepare_files(order)
    scratch = order["scratch"]
    if not scratch:
        return
    container = order["container"]
    make_scratch(scratch, order["user"])
    scratch_folders.append(scratch["path"])
    task.stderr_diagnosis = StderrDiagnosis(order["missing"], order["echoes"], container is not None)
    task.leftovers = Leftovers(
        folder=scratch["path"],
        patterns=scratch["shared_memory"],
        user=order["user"],
        since=time.time(),
        container=None,
    )
    if container:
        # The journal must not get the files, which hold secrets.
        without_files = container | {"private": container["private"] | {"files": {}}}
        task.leftovers = task.leftovers._replace(container=without_files)
        make_scratch(container["private"], None)
        scratch_folders.append(container["private"]["path"])
