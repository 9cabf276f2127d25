"""Every state, and the one table of legal changes between them."""

from collections.abc import Mapping
from enum import StrEnum


class JobState(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"

    @property
    def ended(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)


class TaskState(StrEnum):
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    LOST = "LOST"

    @property
    def ended(self) -> bool:
        return self not in (TaskState.STARTING, TaskState.RUNNING, TaskState.STOPPING)

    @property
    def wanted(self) -> bool:
        return self in (TaskState.STARTING, TaskState.RUNNING)


class NodeState(StrEnum):
    CREATING = "CREATING"
    READY = "READY"
    RESTARTING = "RESTARTING"
    REPAIRING = "REPAIRING"
    STOPPING = "STOPPING"
    STOPPED = "STOPPED"
    STARTING = "STARTING"
    DELETING = "DELETING"
    DELETED = "DELETED"
    """Seen only in events: the row goes with it."""

    @property
    def coming_up(self) -> bool:
        return self.returning or self in (NodeState.CREATING, NodeState.STARTING)

    @property
    def returning(self) -> bool:
        """Coming up again without having been asked to."""
        return self in (NodeState.RESTARTING, NodeState.REPAIRING)


class OperationState(StrEnum):
    RUNNING = "RUNNING"
    DONE = "DONE"


State = JobState | TaskState | NodeState | OperationState

_TASK_ENDS = "SUCCEEDED FAILED CANCELLED LOST"
_LEGAL: Mapping[type[State], Mapping[str, str]] = {
    JobState: {
        "QUEUED": "RUNNING FAILED CANCELLED",
        "RUNNING": "STOPPING SUCCEEDED",
        "STOPPING": "FAILED CANCELLED QUEUED",
        "FAILED": "QUEUED",
        "CANCELLED": "QUEUED",
    },
    TaskState: {
        "STARTING": f"RUNNING STOPPING {_TASK_ENDS}",
        "RUNNING": f"STOPPING {_TASK_ENDS}",
        "STOPPING": _TASK_ENDS,
    },
    NodeState: {
        "CREATING": "READY DELETING",
        "READY": "STOPPING DELETING RESTARTING REPAIRING",
        "REPAIRING": "READY STOPPING DELETING",
        "RESTARTING": "READY STOPPING DELETING",
        "STOPPING": "STOPPED",
        "STOPPED": "STARTING DELETING",
        "STARTING": "READY STOPPING",
        "DELETING": "DELETED",
    },
    OperationState: {"RUNNING": "DONE"},
}


def is_legal(old: State, new: State) -> bool:
    return type(old) is type(new) and new in _LEGAL[type(old)].get(old, "").split()


class IllegalChange(Exception):
    """A change outside the table, or of a row that was not in the state it was thought to be: a bug."""
