"""Jobs: work that ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from app.domain.hosts import Shape
from app.domain.names import Ref, job_name
from app.domain.readings import Usage
from app.domain.states import JobState
from app.domain.units import Micros

MAX_PRIORITY = 1000
MAX_REQUEUES = 2
DEFAULT_GRACE_PERIOD = 30.0


class EndReason(StrEnum):
    """Why an attempt did not succeed."""

    TASK_FAILED = "TASK_FAILED"
    START_FAILED = "START_FAILED"
    TIME_LIMIT = "TIME_LIMIT"
    TASK_LOST = "TASK_LOST"
    DEVICE_FAILED = "DEVICE_FAILED"
    MAINTENANCE = "MAINTENANCE"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    IDLE = "IDLE"
    NODE_STOPPED = "NODE_STOPPED"
    CANCELLED = "CANCELLED"

    @property
    def final_state(self) -> JobState:
        return JobState.CANCELLED if self is EndReason.CANCELLED else JobState.FAILED

    @property
    def blameless(self) -> bool:
        """Lost work, which is queued again without spending a retry."""
        return self in (EndReason.TASK_LOST, EndReason.DEVICE_FAILED, EndReason.MAINTENANCE)

    @property
    def worth_retrying(self) -> bool:
        return self.blameless or self in (EndReason.TASK_FAILED, EndReason.TIME_LIMIT, EndReason.OUT_OF_MEMORY)


@dataclass(frozen=True, slots=True)
class JobSpec:
    """What to run. Stored as JSON under these names, so a new field needs a default."""

    command: str | Sequence[str]
    working_directory: str = ""
    slots: int = 1
    millicpus: int = 0
    memory: int = 0
    model: str = ""
    filter: str = ""
    replicas: int = 1
    hosts: Sequence[str] = ()
    node: str = ""
    requeue: bool = True
    weight: float = 1
    preemptible: bool = False
    time_limit: float | None = None
    max_retries: int = 0
    stop_signal: str = "SIGTERM"
    grace_period: float = DEFAULT_GRACE_PERIOD
    env: Mapping[str, str] = field(default_factory=dict)
    secret_names: Sequence[str] = ()

    def shape(self, pool: str, node_id: int | None) -> Shape:
        if node_id is not None:
            return Shape(pool, node_id=node_id, time_limit=self.time_limit)
        return Shape(
            pool,
            self.replicas,
            self.slots,
            self.millicpus,
            self.memory,
            self.model,
            filter=self.filter,
            hosts=tuple(self.hosts),
            ports=self.replicas > 1,
            time_limit=self.time_limit,
        )


@dataclass(frozen=True, slots=True)
class PrivateEnv:
    """A job's write-only variables."""

    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    inherited: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class Job:
    id: int
    project: str
    account: str
    pool: str
    display_name: str
    type: str
    priority: int
    labels: Mapping[str, str]
    spec: JobSpec
    create_time: Micros
    node_id: int | None = None
    request_id: str | None = None
    state: JobState = JobState.QUEUED
    attempt: int = 1
    retries_spent: int = 0
    requeues_spent: int = 0
    exit_code: int | None = None
    end_reason: EndReason | None = None
    """While STOPPING, why; this decides what becomes of the job once its tasks are gone."""
    end_message: str = ""
    progress: float | None = None
    usage: Usage | None = None
    start_time: Micros | None = None
    end_time: Micros | None = None

    @property
    def ref(self) -> Ref:
        return Ref("jobs", self.id)

    @property
    def name(self) -> str:
        return job_name(self.project, self.id)

    @property
    def shape(self) -> Shape:
        return self.spec.shape(self.pool, self.node_id)
