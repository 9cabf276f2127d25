"""Warns tasks that are near their time limits, and stops those that reach them."""

import signal

from app.runtime.supervisor import stopping, tracking
from app.runtime.supervisor.output import Output
from app.runtime.supervisor.recording import Recorder
from app.runtime.supervisor.stops import Stops
from app.runtime.supervisor.task import Guard, Task, processes_of


class TimeLimits:
    """The tasks that have been given a time limit. One that has exited or is being stopped has no `limit_time`."""

    def __init__(self, guard: Guard, recorder: Recorder, output: Output, stops: Stops) -> None:
        self._guard = guard
        self._recorder = recorder
        self._output = output
        self._stops = stops
        self._tasks: set[Task] = set()

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def set_limit(self, task: Task, seconds: float | None) -> None:
        if not task.pid or task.kill_time is not None:
            return
        limit_time = None if seconds is None else task.began + seconds
        # The same limit is ordered again after each snapshot, and must not bring a second warning.
        if task.limit_warning and limit_time != task.limit_time:
            task.warning_time = None if limit_time is None else limit_time - task.limit_warning["seconds"]
        task.limit_time = limit_time
        if seconds is None:
            self._tasks.discard(task)
        else:
            self._tasks.add(task)

    def discard(self, task: Task) -> None:
        self._tasks.discard(task)

    def check(self, now: float) -> None:
        for task in [task for task in self._tasks if task.limit_time is not None]:
            self._guard(self._check_one, task, now)

    def seconds_until_due(self, now: float) -> float | None:
        deadlines = [task.warning_time or task.limit_time for task in self._tasks if task.limit_time is not None]
        return max(0, min(deadlines) - now) if deadlines else None

    def _check_one(self, task: Task, now: float) -> None:
        if task.limit_time is not None and task.limit_time <= now:
            task.status["fault"] = "TIME_LIMIT"
            self._recorder.publish(task)
            self._stops.begin(task, task.grace_period, "TIME_LIMIT")
        elif task.warning_time is not None and task.warning_time <= now:
            self._warn(task)

    def _warn(self, task: Task) -> None:
        assert task.limit_warning is not None
        task.warning_time = None
        number = task.limit_warning["signal"]
        processes = set() if task.startup else processes_of([task])[task]
        if task.is_contained:
            processes = tracking.in_container(processes)
        if not stopping.warn(processes, task.pid, number):
            name = signal.Signals(number).name
            self._output.note(task, f"its time limit is near, and none of its programs handles {name}")
