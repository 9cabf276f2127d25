"""The life of each task under the supervisor: its start, its exit, and the end of its whole tree."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from app.runtime.supervisor import cgroups, confinement, logins, set_up, tracking
from app.runtime.supervisor.journal import Entry, Journal
from app.runtime.supervisor.local_paths import LocalPaths
from app.runtime.supervisor.memory_limits import MemoryLimits
from app.runtime.supervisor.output import Output
from app.runtime.supervisor.poller import Poller
from app.runtime.supervisor.protocol import StartOrder, Status
from app.runtime.supervisor.recording import Recorder
from app.runtime.supervisor.scratch import Leftovers, start_sweeper
from app.runtime.supervisor.spawning import CannotStart, for_runtime, lacks_space, spawn
from app.runtime.supervisor.startups import Startups
from app.runtime.supervisor.stopping import BeforeKill
from app.runtime.supervisor.stops import Stops, remove_stop_file
from app.runtime.supervisor.task import KILLED_EXIT_CODE, Task, processes_of, timestamp
from app.runtime.supervisor.time_limits import TimeLimits
from app.runtime.supervisor.tracking import Tracker, Tree
from app.support.trees import discard_tree

_STRAY_PROCESS_GRACE = 2.0


class Tasks:
    """Starts, stops and reaps tasks. Each change is written to the journal and passed to `report`.

    All work on a task goes through `_guarded`, so that an unexpected error ends that task and no other.
    Each of its parts keeps its own list of the tasks that concern it, and only this class ends a task.
    """

    def __init__(self, journal: Journal, poller: Poller, report: Callable[[Status], None]) -> None:
        self._journal = journal
        self._report = report
        self._tracker = Tracker()
        self._local_paths = LocalPaths()
        self._recorder = Recorder(journal, report)
        self._output = Output(poller, self._guarded)
        self._startups = Startups(poller, self._guarded, report)
        self._stops = Stops(self._guarded, self._recorder, on_gone=self._end, on_held=self._end_without_processes)
        self._time_limits = TimeLimits(self._guarded, self._recorder, self._output, self._stops)
        self._memory_limits = MemoryLimits(self._guarded, self._recorder, self._output, self._stops)
        self._live: dict[int, Task] = {}
        self._by_pid: dict[int, Task] = {}
        self._by_sweeper: dict[int, Task] = {}
        for entry in list(journal.entries.values()):
            status = entry.get("status") or Status(id=entry["id"])
            if "end_time" not in status:
                task = self._live[entry["id"]] = Task(status)
                self._guarded(self._adopt, task, entry)
        confinement.remove_abandoned_cgroups()

    @property
    def owners_with_output(self) -> set[str]:
        """Whose logs have grown. The caller clears it."""
        return self._output.owners_with_output

    @property
    def before_kill(self) -> BeforeKill:
        return self._stops.before_kill

    @before_kill.setter
    def before_kill(self, callback: BeforeKill) -> None:
        self._stops.before_kill = callback

    def statuses(self) -> list[Status]:
        return [entry["status"] for entry in self._journal.entries.values()]

    def start(self, order: StartOrder, on_disk_full: Callable[[str], None] | None = None) -> None:
        """Starts the task, unless the journal has it already.

        With `on_disk_full`, a full disk does not fail the task: the callback gets the cause, and no record is kept.
        """
        if known := self._journal.entries.get(order["id"]):
            self._report(known["status"])
            return
        task = self._live[order["id"]] = Task(Status(id=order["id"], host="", devices=[], tree=None))
        self._guarded(self._start, task, order, on_disk_full)

    def set_time_limit(self, task_id: int, seconds: float | None) -> None:
        if task := self._live.get(task_id):
            self._guarded(self._time_limits.set_limit, task, seconds)

    def stop(self, task_id: int, reason: str) -> None:
        """The signals are sent by the next `check_deadlines`, which finds the processes of many tasks at once."""
        if task := self._live.get(task_id):
            self._guarded(self._stops.begin, task, task.grace_period, reason)
        elif known := self._journal.entries.get(task_id):
            self._report(known["status"])
        else:
            self._recorder.publish(Task({"id": task_id, "end_time": timestamp()}))

    def forget(self, task_id: int) -> None:
        if task_id not in self._live:
            self._journal.forget(task_id)

    def note(self, task_id: int, text: str) -> None:
        if task := self._live.get(task_id):
            self._guarded(self._output.note, task, text)

    def start_login(self, task_id: int, nonce: str) -> None:
        # This is not guarded, since a login that fails must not end the task.
        if task := self._live.get(task_id):
            with contextlib.suppress(OSError):
                logins.start_login(task, nonce)

    def kill_for_share(self, task_id: int, used: int) -> None:
        """Kills a task that uses this many bytes of its GPU, which is more than its share."""
        if task := self._live.get(task_id):
            self._guarded(self._memory_limits.kill_for_share, task, used)

    def reap(self) -> None:
        exited = []
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                if task := self._by_pid.pop(pid, None):
                    task.pid = task.limit_time = None
                    self._guarded(self._record_exit, task, os.waitstatus_to_exitcode(wait_status))
                    exited.append(task)
                elif task := self._by_sweeper.pop(pid, None):
                    task.leftovers = task.sweeper = None
                    self._guarded(self._end, task)
        # Whatever a task leaves behind becomes our child, so with no stray child there is nothing to search for.
        children = self._tracker.own_children() if exited else None
        no_strays = children is not None and all(
            child in self._by_pid or child in self._by_sweeper for child in children
        )
        for task in exited:
            self._guarded(self._after_exit, task, no_strays)
        self._stops.advance([task for task in exited if task in self._stops])
        for task in exited:
            if task in self._stops:
                self._guarded(self._recorder.publish, task)

    def check_memory(self) -> float | None:
        """Kills the tasks that are over their limits. Returns the seconds until it should be called again."""
        return self._memory_limits.check(any_task_runs=bool(self._by_pid))

    def check_deadlines(self) -> float | None:
        """Acts on what is due. Returns the seconds until it should be called again."""
        if not (self._startups or self._time_limits or self._stops or self._output.has_unfinished_logs):
            return None
        now = time.monotonic()
        self._startups.check(now)
        self._time_limits.check(now)
        self._stops.check()
        self._output.finish_logs()
        waits = [
            self._startups.seconds_until_due(),
            self._time_limits.seconds_until_due(now),
            self._stops.seconds_until_due(),
            self._output.seconds_until_due(),
        ]
        return min((wait for wait in waits if wait is not None), default=None)

    def park(self) -> bool:
        """Prepares to exit, if no process is left to watch. A later supervisor takes over nodes' idle workers."""
        if any(task.pid or task.kill_time for task in self._live.values()) or tracking.children(os.getpid()):
            return False
        if any(processes_of(self._live.values()).values()):
            return False
        for task in self._live.values():
            self._recorder.write_parked(task)
        self._journal.sync()
        self._tracker.leave_cgroup()
        for task in self._live.values():
            cgroups.remove(task.cgroup)
            task.confinement.remove()
        return True

    def _guarded(self, step: Callable[..., object], task: Task, *arguments: Any) -> None:
        """Takes a step for a task, unless it has ended. If the step raises, the task is killed and says why."""
        if "end_time" in task.status:
            return
        try:
            step(task, *arguments)
        except Exception as error:
            print_error(f"Task {task.status['id']} is ended by an error.")
            if task.has_raised or "end_time" in task.status:
                self._give_up(task)
            else:
                self._kill_for_error(task, error)

    def _kill_for_error(self, task: Task, error: Exception) -> None:
        task.has_raised = True
        task.status["message"] = f"its supervisor met an error over it: {error!r:.300}"
        if task.pid is None and "exit_code" not in task.status:
            task.status.setdefault("fault", "START_FAILED")
        elif task.lasting:
            task.status.setdefault("fault", "LOST")
        task.stop = None
        self._stops.kill_now(task)

    def _give_up(self, task: Task) -> None:
        """Ends a task with as few steps as can be, since even killing it in the usual way has raised."""
        with contextlib.suppress(Exception):
            tracking.signal_each(processes_of([task])[task], signal.SIGKILL)
        self._disown(task)
        self._stop_checking(task)
        with contextlib.suppress(Exception):
            self._output.close(task)
        task.status.setdefault("exit_code", KILLED_EXIT_CODE)
        task.status.setdefault("exit_time", timestamp())
        task.status["end_time"] = timestamp()
        self._live.pop(task.status["id"], None)
        self._recorder.publish(task)

    def _adopt(self, task: Task, entry: Entry) -> None:
        """Takes over a task from an earlier supervisor's journal. Unless that parked it, the task is killed."""
        was_parked = self._recorder.restore(task, entry)
        self._recorder.publish(task)
        if not was_parked:
            self._stops.begin(task, 0)

    def _start(self, task: Task, order: StartOrder, on_disk_full: Callable[[str], None] | None) -> None:
        set_up.take_order(task, order, self._tracker)
        scratch_folders: list[str] = []
        try:
            self._journal.make_room()
            set_up.make_files(task, order, scratch_folders)
            # Written first, so that a later supervisor never starts it a second time.
            task.status["start_time"] = task.order_time
            self._recorder.write(task)
        except (CannotStart, OSError) as error:
            problem = error if isinstance(error, CannotStart) else CannotStart(f"cannot record: {error}")
            if on_disk_full and lacks_space(error):
                for folder in scratch_folders:
                    discard_tree(folder)
                del self._live[order["id"]]
                self.forget(order["id"])
                on_disk_full(str(problem))
            else:
                task.tree = None
                task.lasting = False
                self._fail_start(task, problem)
            return
        if task.tree is not None:
            try:
                self._spawn(task, task.tree, order)
            except CannotStart as error:
                self._fail_start(task, error)
                return
            self._watch(task, order)
        if task.startup:
            self._startups.watch(task)
        else:
            self._report(task.status)

    def _spawn(self, task: Task, tree: Tree, order: StartOrder) -> None:
        container = order["container"]
        with self._tracker.inside(tree), task.confinement.spawning(order, task.cgroup):
            to_run = for_runtime(order, container, tree.marker) if container else order
            task.pid, task.pipes, task.startup = spawn(to_run, self._local_paths)
            self._by_pid[task.pid] = task

    def _watch(self, task: Task, order: StartOrder) -> None:
        """Begins to copy a spawned task's output, and to hold it to its limits."""
        task.confinement.set_limits(order)
        if order["share_memory"] and cgroups.V2 in task.confinement.cgroups:
            task.status["share_cgroup"] = task.confinement.cgroups[cgroups.V2]
        self._output.watch(task)
        self._time_limits.set_limit(task, order["time_limit"])
        if order["memory_limit"]:
            self._memory_limits.set_limit(task, order["memory_limit"])

    def _fail_start(self, task: Task, error: CannotStart) -> None:
        self._output.note(task, str(error))
        task.status.setdefault("start_time", task.order_time)
        task.status.update({"message": str(error), "exit_time": timestamp()})
        if error.exit_code is not None or task.lasting:
            task.status["exit_code"] = error.exit_code or 126
        if task.lasting:
            self._recorder.publish(task)
        else:
            task.status["fault"] = "START_FAILED"
            self._end(task)

    def _record_exit(self, task: Task, code: int) -> None:
        self._startups.follow(task)
        failure = task.startup.failure if task.startup else None
        self._startups.close(task)
        if failure:
            self._fail_start(task, failure)
            return
        task.status.update({"exit_code": code if code >= 0 else 128 - code, "exit_time": timestamp()})
        task.status["exited_unasked"] = task.kill_time is None
        self._memory_limits.check_for_kernel_kill(task)
        self._diagnose_stderr(task)

    def _diagnose_stderr(self, task: Task) -> None:
        if task.stderr_diagnosis and task.status["exit_code"] and task.kill_time is None and "fault" not in task.status:
            self._output.drain(task, "stderr")
            task.status.update(task.stderr_diagnosis.explanation(task.status["exit_code"]))

    def _after_exit(self, task: Task, no_strays: bool) -> None:
        if task.sweeper:
            return
        if task.lasting and task.kill_time is None:
            self._recorder.publish(task)
        elif no_strays and not task.is_contained:
            self._end(task)
        else:
            # Processes that a finished task has left behind are not worth its whole grace period.
            self._stops.begin(task, min(task.grace_period, _STRAY_PROCESS_GRACE))

    def _end(self, task: Task) -> None:
        self._stop_checking(task)
        if task.leftovers and self._begin_sweep(task, task.leftovers):
            return
        self._output.close(task)
        remove_stop_file(task)
        task.status["end_time"] = timestamp()
        del self._live[task.status["id"]]
        self._recorder.publish(task)
        task.confinement.remove()
        if task.cgroup not in task.confinement.cgroups.values():
            self._tracker.recycle_cgroup(task.cgroup)

    def _end_without_processes(self, task: Task) -> None:
        """Ends a task whose processes have been killed, but have not gone."""
        self._disown(task)
        task.status.setdefault("exit_code", KILLED_EXIT_CODE)
        task.status.setdefault("exit_time", timestamp())
        self._end(task)

    def _disown(self, task: Task) -> None:
        """Stops waiting for the task's first process, which has been killed."""
        self._by_pid.pop(task.pid or 0, None)
        task.pid = None
        self._startups.close(task)

    def _stop_checking(self, task: Task) -> None:
        self._stops.discard(task)
        self._time_limits.discard(task)
        self._memory_limits.discard(task)

    def _begin_sweep(self, task: Task, leftovers: Leftovers) -> bool:
        # The sweeper gets a tree of its own, or it would start in the next task's cgroup.
        cgroup = task.cgroup
        cgroups.remove(cgroup)
        task.tree = self._tracker.new_tree(bool(cgroup), None)
        try:
            with self._tracker.inside(task.tree):
                task.sweeper = start_sweeper(leftovers)
        except OSError:
            return False
        self._by_sweeper[task.sweeper] = task
        self._recorder.publish(task)
        return True


def print_error(consequence: str) -> None:
    """Adds the exception that is being handled to the supervisor's log, unless the disk is full."""
    with contextlib.suppress(OSError):
        print(consequence, traceback.format_exc(), sep="\n", file=sys.stderr, flush=True)
