"""What the supervisor knows about one task."""

import signal
import time
from collections.abc import Callable, Collection

from app.runtime.supervisor import stopping, tracking
from app.runtime.supervisor.confinement import Confinement
from app.runtime.supervisor.logs import TaskLog
from app.runtime.supervisor.protocol import LimitWarning, StartOrder, Status
from app.runtime.supervisor.scratch import Leftovers
from app.runtime.supervisor.spawning import Startup
from app.runtime.supervisor.stderr_diagnosis import StderrDiagnosis
from app.runtime.supervisor.tracking import Tree

KILLED_EXIT_CODE = 128 + signal.SIGKILL

Guard = Callable[..., None]
"""`guard(step, task, *arguments)` calls `step(task, *arguments)`, so that an error in it ends only that task."""


class Task:
    """A task that has not ended. Its deadlines are on the monotonic clock."""

    def __init__(self, status: Status, tree: Tree | None = None) -> None:
        self.status = status
        self.tree = tree
        self.order: StartOrder | None = None
        """Kept for logins, which start as its first process did."""
        self.confinement = Confinement()
        self.owner = ""
        self.lasting = False
        self.stop_signal: int = signal.SIGKILL
        self.grace_period = 0.0
        self.pid: int | None = None
        """The pid of its first process, until that exits."""
        self.startup: Startup | None = None
        """Set from the fork of that process until it has started the task's program."""
        self.is_stuck = False
        """Whether that has taken so long that the task's message says what it waits for."""
        self.order_time = 0
        self.has_raised = False
        self.pipes: dict[str, tuple[int, int]] = {}
        """Both ends stay open, so that an exit wakes the supervisor once and not for each pipe as well."""
        self.log: TaskLog | None = None
        self.stop_file = ""
        self.stderr_diagnosis: StderrDiagnosis | None = None
        self.leftovers: Leftovers | None = None
        self.sweeper: int | None = None
        self.runtime_deadline = 0.0
        self.began = time.monotonic()
        self.limit_time: float | None = None
        self.limit_warning: LimitWarning | None = None
        self.warning_time: float | None = None
        self.kill_time: float | None = None
        """Set once it is being stopped."""
        self.stop: stopping.Stop | None = None

    @property
    def is_contained(self) -> bool:
        return bool(self.leftovers and self.leftovers.container)

    @property
    def cgroup(self) -> str | None:
        return self.tree.cgroup if self.tree else None


def processes_of(tasks: Collection[Task]) -> dict[Task, set[int]]:
    members = tracking.members({task.tree: task.pid for task in tasks if task.tree})
    return {task: members[task.tree] if task.tree else set() for task in tasks}


def timestamp() -> int:
    """As `app.support.clock.now`, whose imports would slow the supervisor's start."""
    return time.time_ns() // 1000
