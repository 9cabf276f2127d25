"""Copies tasks' output from their pipes to their logs."""

import fcntl
import os
import time
from functools import partial

from app.runtime.supervisor.logs import TaskLog
from app.runtime.supervisor.poller import Poller
from app.runtime.supervisor.task import Guard, Task

_LOG_RETRY_INTERVAL = 1.0


class Output:
    """Reads tasks' pipes, writes their logs, and knows whose logs have grown."""

    def __init__(self, poller: Poller, guard: Guard) -> None:
        self._poller = poller
        self._guard = guard
        self._unfinished_logs: dict[TaskLog, str] = {}
        """The logs of ended tasks that have had no space to say what they lost, each with its owner."""
        self._next_log_retry = 0.0
        self.owners_with_output: set[str] = set()

    @property
    def has_unfinished_logs(self) -> bool:
        return bool(self._unfinished_logs)

    def watch(self, task: Task) -> None:
        for stream, (pipe, _) in task.pipes.items():
            self._poller.watch(pipe, partial(self._guard, self._pump, task, stream))

    def note(self, task: Task, text: str) -> None:
        """Adds a line of Corral's own to the task's stderr."""
        self._write_log(task, "stderr", f"corral: {text}\n".encode(errors="replace"))

    def drain(self, task: Task, stream: str) -> None:
        """Copies what the pipe holds now, and no more, since its writer may never stop."""
        if stream in task.pipes and self._pump(task, stream):
            self._pump(task, stream, fcntl.fcntl(task.pipes[stream][0], fcntl.F_GETPIPE_SZ))

    def close(self, task: Task) -> None:
        for stream, (reading, writing) in list(task.pipes.items()):
            self._poller.drop(reading)
            try:
                self.drain(task, stream)
            finally:
                del task.pipes[stream]
                os.close(writing)
                os.close(reading)
        if task.log:
            task.log.close()
            if lost := task.log.unreported_loss:
                task.status.setdefault("message", f"{lost} bytes of its output were lost, because the disk was full")
                self._unfinished_logs[task.log] = task.owner

    def finish_logs(self) -> None:
        """Tries again to note in ended tasks' logs what they have lost."""
        if time.monotonic() < self._next_log_retry:
            return
        self._next_log_retry = time.monotonic() + _LOG_RETRY_INTERVAL
        for log, owner in list(self._unfinished_logs.items()):
            if not log.was_deleted:
                log.close()
                self.owners_with_output.add(owner)
            if log.was_deleted or not log.unreported_loss:
                del self._unfinished_logs[log]

    def seconds_until_due(self) -> float | None:
        return _LOG_RETRY_INTERVAL if self._unfinished_logs else None

    def _pump(self, task: Task, stream: str, most: int = 2**16) -> bool:
        """Returns whether there was any output."""
        try:
            data = os.read(task.pipes[stream][0], most) if stream in task.pipes else b""
        except BlockingIOError:
            return False
        if data:
            self._write_log(task, stream, data)
            if task.stderr_diagnosis and stream == "stderr":
                task.stderr_diagnosis.feed(data)
        return bool(data)

    def _write_log(self, task: Task, stream: str, data: bytes) -> None:
        if task.log:
            task.log.write(stream, data)
            self.owners_with_output.add(task.owner)
