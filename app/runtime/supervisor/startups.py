"""Follows forked tasks until their programs have started, which a mount that hangs can put off for ever."""

import os
from collections.abc import Callable
from functools import partial

from app.runtime.supervisor.poller import Poller
from app.runtime.supervisor.protocol import Status, waiting_message
from app.runtime.supervisor.task import Guard, Task, timestamp

_STUCK_AFTER = 0.5


class Startups:
    """The tasks whose first process has not yet become the task's program."""

    def __init__(self, poller: Poller, guard: Guard, report: Callable[[Status], None]) -> None:
        self._poller = poller
        self._guard = guard
        self._report = report
        self._tasks: set[Task] = set()

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def watch(self, task: Task) -> None:
        assert task.startup is not None
        del task.status["start_time"]
        self._tasks.add(task)
        self._poller.watch_for_close(task.startup.reports, partial(self._guard, self.follow, task))

    def follow(self, task: Task) -> None:
        """Reports the task's start, if its program has started by now."""
        if not (task.startup and task.startup.is_over()):
            return
        # A process that has failed exits at once, and `Tasks.reap` takes it from there.
        if task.startup.failure or (task.is_stuck and task.kill_time is not None):
            self._poller.drop(task.startup.reports)
            return
        self.close(task)
        task.status["start_time"] = timestamp() if task.is_stuck else task.order_time
        if task.is_stuck:
            task.status.pop("message", None)
        self._report(task.status)

    def close(self, task: Task) -> None:
        self._tasks.discard(task)
        if startup := task.startup:
            task.startup = None
            self._poller.drop(startup.reports)
            os.close(startup.reports)

    def check(self, now: float) -> None:
        for task in [task for task in self._tasks if now - task.began >= _STUCK_AFTER]:
            self._guard(self._check_stuck, task, now)

    def seconds_until_due(self) -> float | None:
        return _STUCK_AFTER / 2 if self._tasks else None

    def _check_stuck(self, task: Task, now: float) -> None:
        """Says what the task waits for. If it is being stopped, it gets no grace period, having no work to save."""
        self.follow(task)
        if not task.startup or not task.pid:
            return
        if not task.is_stuck or (task.kill_time is None and task.startup.doing not in task.status["message"]):
            task.is_stuck = True
            task.status["message"] = waiting_message(task.startup.doing)
            self._report(task.status)
        if task.kill_time is not None:
            task.kill_time = min(task.kill_time, now)
