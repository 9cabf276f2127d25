"""Kills tasks that use too much of the host's or a GPU's memory, and says so of those that the kernel has killed."""

import time

from app.runtime.supervisor import tracking
from app.runtime.supervisor.memory import KernelKills, count_kills, kill_count_file, memory_beyond, own_kill_count_file
from app.runtime.supervisor.output import Output
from app.runtime.supervisor.recording import Recorder
from app.runtime.supervisor.stops import Stops
from app.runtime.supervisor.task import KILLED_EXIT_CODE, Guard, Task

_CHECK_INTERVAL = 0.1
_SHARE_OF_TIME = 0.05


class MemoryLimits:
    """The tasks' limits in bytes, and the kernel's counts of its own kills."""

    def __init__(self, guard: Guard, recorder: Recorder, output: Output, stops: Stops) -> None:
        self._guard = guard
        self._recorder = recorder
        self._output = output
        self._stops = stops
        self._limits: dict[Task, int] = {}
        self._next_check = 0.0
        self._kills_on_machine = KernelKills()
        self._kills_nearby = KernelKills(own_kill_count_file())

    def set_limit(self, task: Task, limit: int) -> None:
        self._limits[task] = limit

    def discard(self, task: Task) -> None:
        self._limits.pop(task, None)

    def check(self, any_task_runs: bool) -> float | None:
        """Kills the tasks that are over their limits. Returns the seconds until it should be called again."""
        began = time.monotonic()
        wait = min(self._kills_on_machine.tick(), self._kills_nearby.tick()) if any_task_runs else None
        if not self._limits:
            return wait
        if began >= self._next_check:
            members = tracking.members_of_each([task.tree for task in self._limits if task.tree])
            for task, limit in list(self._limits.items()):
                if task.tree and task.pid and not task.startup:
                    self._guard(self._enforce, task, members[task.tree], limit)
            spent = time.monotonic() - began
            self._next_check = began + max(_CHECK_INTERVAL, spent / _SHARE_OF_TIME)
        return self._next_check - began

    def kill_for_share(self, task: Task, used: int) -> None:
        is_being_killed = task.kill_time is not None and task.kill_time <= time.monotonic()
        if task.pid and not is_being_killed:
            message = f"it used {used >> 20} MiB of its GPU, over its share of {task.status['share_memory'] >> 20} MiB"
            self._out_of_memory(task, message, "OVER_SHARE")
            self._stops.kill_now(task)

    def check_for_kernel_kill(self, task: Task) -> None:
        """Call this once the task has its exit code."""
        unexplained = task.status["exit_code"] == KILLED_EXIT_CODE and task.kill_time is None
        if task in self._limits and task.confinement.has_lost_a_process():
            self._out_of_memory(task, _over_limit(self._limits.pop(task)))
        elif unexplained and self._may_be_kernels_victim(task):
            self._out_of_memory(task, "the kernel killed it, being short of memory")

    def _enforce(self, task: Task, pids: list[int], limit: int) -> None:
        if task.confinement.has_lost_a_process():
            message = _over_limit(limit)
        elif used := memory_beyond(pids, limit):
            message = f"it used {used >> 20} MiB, over its limit of {limit / 2**20:.0f} MiB"
        else:
            return
        del self._limits[task]
        self._out_of_memory(task, message)
        self._stops.kill_now(task)

    def _may_be_kernels_victim(self, task: Task) -> bool:
        # A container may be in cgroups of its runtime's.
        if task.is_contained:
            return self._kills_on_machine.any_lately()
        own_count = kill_count_file(task.cgroup)
        return count_kills(own_count) > 0 if own_count else self._kills_nearby.any_lately()

    def _out_of_memory(self, task: Task, message: str, fault: str = "OUT_OF_MEMORY") -> None:
        if task.kill_time is None:
            task.status.update({"fault": fault, "message": message})
        self._output.note(task, f"out of memory: {message}")
        self._recorder.publish(task)


def _over_limit(limit: int) -> str:
    return f"the kernel killed a process that took it over its limit of {limit / 2**20:.0f} MiB"
