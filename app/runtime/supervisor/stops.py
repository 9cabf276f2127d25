"""Takes a stopped task from its first signal, through its grace period, to its kill. `stopping` picks the processes."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection

from app.runtime.supervisor import stopping, tracking
from app.runtime.supervisor.recording import Recorder
from app.runtime.supervisor.survivors import has_device_open, is_killed_but_held
from app.runtime.supervisor.task import Guard, Task, processes_of

_RUNTIME_GRACE = 2.0
_RECHECK_INTERVAL = 0.05
_KILL_WAIT = 1.0
_HELD_WITH_DEVICE = "it has been killed, but waits in the kernel with a device open, perhaps for a mount that hangs"


class Stops:
    """The tasks that are being stopped.

    `on_gone` gets a task that has no process left, and `on_held` one whose killed processes are not worth waiting for.
    """

    def __init__(
        self,
        guard: Guard,
        recorder: Recorder,
        on_gone: Callable[[Task], None],
        on_held: Callable[[Task], None],
    ) -> None:
        self._guard = guard
        self._recorder = recorder
        self._on_gone = on_gone
        self._on_held = on_held
        self._tasks: set[Task] = set()
        self.before_kill: stopping.BeforeKill = lambda victims, survivors: None

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def __contains__(self, task: Task) -> bool:
        return task in self._tasks

    def begin(self, task: Task, grace_period: float, reason: str = "") -> None:
        """Sends no signal yet, so that the next `check` can find the processes of many tasks at once."""
        if task.sweeper or task.kill_time is not None:
            return
        if reason and task.stop_file:
            _write_stop_file(task.stop_file, reason)
        task.limit_time = None
        task.kill_time = time.monotonic() + grace_period
        task.stop = stopping.Stop(task.stop_signal, self.before_kill)
        self._tasks.add(task)

    def kill_now(self, task: Task) -> None:
        """Has the next `check` kill the task, whatever grace period it had."""
        task.limit_time = None
        task.kill_time = time.monotonic()
        self._tasks.add(task)

    def discard(self, task: Task) -> None:
        self._tasks.discard(task)

    def check(self) -> None:
        self.advance(list(self._tasks))

    def advance(self, tasks: Collection[Task]) -> None:
        """Signals or kills those of these tasks for which that is due, with one search for all their processes."""
        now = time.monotonic()
        due: list[Task] = []
        for task in tasks:
            self._guard(_add_if_due, task, now, due)
        found: dict[Task, set[int]] = {}
        # If this raises, each task is searched for alone, which shows whose error it is.
        with contextlib.suppress(Exception):
            found = processes_of(due)
        for task in due:
            self._guard(self._advance_one, task, found, now)

    def seconds_until_due(self) -> float | None:
        return _RECHECK_INTERVAL if self._tasks else None

    def _advance_one(self, task: Task, found: dict[Task, set[int]], now: float) -> None:
        processes = (found or processes_of([task]))[task]
        if not processes and task.pid is None:
            self._on_gone(task)
        elif task.kill_time is not None and task.kill_time <= now:
            self._kill(task, processes)
            if now > task.kill_time + _KILL_WAIT:
                self._check_survivors(task, processes)
        elif task.stop:
            task.stop.signal_next_round(tracking.in_container(processes) if task.is_contained else processes, task.pid)
            if task.is_contained and not task.stop.has_begun:
                # The container has no process yet, so there is nothing to give a grace period to.
                task.kill_time = time.monotonic()

    def _kill(self, task: Task, processes: set[int]) -> None:
        if task.startup or not task.is_contained:
            self.before_kill(processes, set())
            tracking.signal_each(processes, signal.SIGKILL)
        elif contained := tracking.in_container(processes):
            self.before_kill(contained, set())
            tracking.signal_each(contained, signal.SIGKILL)
        else:
            # The image is still being fetched, or the container has ended and its last output is on its way.
            task.runtime_deadline = task.runtime_deadline or time.monotonic() + _RUNTIME_GRACE
            if time.monotonic() > task.runtime_deadline:
                tracking.signal_each(processes, signal.SIGKILL)

    def _check_survivors(self, task: Task, processes: set[int]) -> None:
        """A mount that hangs can hold even a killed process. The task ends without it, unless it has a device open."""
        if not processes or not all(map(is_killed_but_held, processes)):
            return
        if not any(map(has_device_open, processes)):
            self._on_held(task)
        elif task.status.get("message") != _HELD_WITH_DEVICE:
            task.status["message"] = _HELD_WITH_DEVICE
            self._recorder.publish(task)


def remove_stop_file(task: Task) -> None:
    if task.kill_time is not None and task.stop_file:
        with contextlib.suppress(OSError):
            os.unlink(task.stop_file)


def _write_stop_file(path: str, reason: str) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(reason + "\n")


def _add_if_due(task: Task, now: float, due: list[Task]) -> None:
    if task.kill_time is None:
        return
    # A signal waits for the program to start, so that it is the program that gets it.
    if task.kill_time <= now or not (task.startup or (task.stop and not task.stop.next_round_is_due())):
        due.append(task)
