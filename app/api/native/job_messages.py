"""The messages of stored jobs, their tasks and their logs. What a submitter sends is in `job_settings`."""

from collections.abc import Set
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    StrictBool,
    StringConstraints,
    model_validator,
)

from app.api.google.paging import PageResponse, WatchablePageResponse
from app.api.google.wire import Message, Time
from app.api.native.job_fields import (
    ArrayIndex,
    Attempt,
    Labels,
    Moment,
    Name,
    Offset,
    Parallelism,
    Priority,
    ReservationName,
    TimeLimit,
    Weight,
)
from app.api.native.job_settings import ArraySettings, JobSettings, JobSubmission, Resources
from app.domain.jobs import EndReason
from app.domain.names import camel_case
from app.domain.states import JobState, TaskState
from app.domain.tasks import Stream
from app.domain.validation import checked_keys
from app.scheduler.explain import WaitReason

EstimateBasis = Literal["TIME_LIMITS", "HISTORY"]
"""With HISTORY it is a guess, which takes work with no time limit to last as its account's similar jobs did."""
SearchText = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\r\n]*$")]


class JobError(Message):
    """Why a job did not succeed."""

    reason: EndReason
    message: str


class ArrayUpdate(Message):
    """The part of an array's settings that can change."""

    parallelism: Parallelism | None = None


class JobUpdate(Message):
    """The fields of a job that can change. Its other fields may be sent too, unchanged."""

    priority: Priority = 0
    weight: Weight = 1
    pool: Name = ""
    """A running job is stopped and queued again in the new pool. An array's running elements finish first."""
    labels: Labels = Field(default_factory=dict)
    time_limit: TimeLimit | None = None
    start_after: Moment | None = None
    """Only while the job is QUEUED, like `reservation`. It then queues anew."""
    reservation: ReservationName = ""
    preemptible: StrictBool = False
    keep: StrictBool = False
    array: ArrayUpdate = ArrayUpdate()
    resources: Resources = Resources()
    """Only while the job is QUEUED."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, body: Any) -> Any:
        """Drops the immutable fields of a job, which `read_changes` checks, so that only unknown keys are refused."""
        if isinstance(body, dict):
            body = _without(body, JobSubmission.model_fields.keys() | Job.model_fields.keys(), keeping=cls)
            if isinstance(body.get("array"), dict):
                body["array"] = _without(body["array"], ArraySettings.model_fields.keys(), keeping=ArrayUpdate)
        return checked_keys(cls, body)


def _without(body: dict[str, Any], names: Set[str], keeping: type[Message]) -> dict[str, Any]:
    dropped = {camel_case(name) for name in names - keeping.model_fields.keys()}
    return {key: value for key, value in body.items() if camel_case(key) not in dropped}


class CancelRequest(Message):
    """What to cancel: by default, the whole job."""

    array_index: ArrayIndex | None = None
    """Cancel only this element. It then counts neither as a failure nor towards the size."""


class RequeueRequest(Message):
    """What to run again."""

    array_index: ArrayIndex | None = None
    """Required for an array."""


class Suggestion(Message):
    """A change that would let a waiting job start sooner."""

    message: str
    update: JobUpdate
    """The body of a PATCH that follows it."""
    estimated_start_time: Time | None = None
    """Absent if it would start at once."""


class ArrayStatus(Message):
    """How many of an array's elements are in each state."""

    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class Waiting(Message):
    """Why a job is waiting, and when it may start."""

    reason: WaitReason
    message: str
    blocked_by: list[str]
    """The resource names of the work that it waits for."""
    jobs_ahead: int
    estimated_start_time: Time | None = None
    """It assumes that jobs use all of their time and nothing new comes first. Set only by a get or a list."""
    estimate_basis: EstimateBasis | None = None
    suggestions: list[Suggestion] | None = None
    """Changes that would let it start sooner. Only when one job is read."""


class JobUsage(Message):
    """What a job used, over all its attempts. What was never measured is absent."""

    mean_utilization: float | None = None
    """For one device, in percent."""
    peak_utilization: float | None = None
    mean_device_memory: int | None = None
    """For one device, in bytes."""
    peak_device_memory: int | None = None
    mean_memory: int | None = None
    """For one task, in bytes."""
    peak_memory: int | None = None


class Idle(Message):
    """Since when a job's devices have been idle."""

    since: Time
    reclaim_time: Time | None = None
    """When it will be stopped, if its pool reclaims idle work."""


class JobRole(Message):
    """A group of like tasks in a plugin's gang, such as its workers."""

    name: str
    replicas: int
    resources: Resources
    deciders: int
    """How many of its first tasks decide the outcome."""
    image: str | None = None


class PlannedTask(Message):
    """The command and the variables that a task would get."""

    command: list[str]
    env: dict[str, str]
    preparation: list[str] | None = None


class PlannedRole(JobRole, PlannedTask):
    """A role as it would start. `command` and `env` are its first task's, and addresses are made up."""

    after: list[str]
    tasks: list[PlannedTask]
    """The first 16 at most."""


class LaunchPlan(Message):
    """The tasks that a job would start."""

    roles: list[PlannedRole]


class Job(JobSettings):
    """A command that waits in a pool's queue and then runs on its devices."""

    roles: list[JobRole] | None = None
    """The roles of a plugin's gang. `replicas` is their total."""
    launch_plan: LaunchPlan | None = None
    """Only with `validateOnly`."""
    name: str
    id: str
    account: str
    state: JobState
    attempt: int
    secret_names: list[str]
    exit_code: int | None = None
    """That of the task that decided the outcome. If a signal ended the task, 128 plus the signal's number."""
    error: JobError | None = None
    waiting: Waiting | None = None
    """Set while the job, or an element of it, waits."""
    backfilled: bool
    on_host: bool | None = None
    """It names an image and runs without it, as its pool allows where there is no container runtime."""
    array_status: ArrayStatus | None = None
    warnings: list[str] | None = None
    progress: float | None = None
    usage: JobUsage | None = None
    idle: Idle | None = None
    """Set while all its devices are idle."""
    create_time: Time
    start_time: Time | None = None
    end_time: Time | None = None
    estimated_end_time: Time | None = None
    """While it runs. For an array, when its last element should end. Set only by a get or a list."""
    estimate_basis: EstimateBasis | None = None
    """That of `estimatedEndTime`."""
    expire_time: Time | None = None
    """When the server's retention will delete it, with its logs and output folder."""


class BatchCreateJobsResponse(Message):
    """The new jobs, in the order in which they were given."""

    jobs: list[Job]


class ListJobsResponse(WatchablePageResponse):
    """One page of jobs."""

    jobs: list[Job]


class Task(Message):
    """One process of one attempt of a job, with the devices that it was given."""

    id: str
    """Its rank, or ROLE-N in a plugin's gang; in an array, its element's index, or INDEX.ID in an array of gangs. The
    same in every attempt."""
    role: str
    rank: int
    array_index: int | None = None
    input: str | None = None
    parameters: dict[str, str | float | bool] | None = None
    attempt: int
    host: str
    device_ids: list[str]
    device_memory: str | None = None
    """Set if it has only this share of its GPU."""
    port: int | None = None
    state: TaskState
    stop_reason: str | None = None
    """Why Corral has stopped it, such as PREEMPTED."""
    exit_code: int | None = None
    message: str | None = None
    attributes: dict[str, str] | None = None
    """What it wrote to /v1/self/attributes, by `namespace/key`."""
    start_time: Time | None = None
    end_time: Time | None = None


class ListTasksResponse(PageResponse):
    """One page of tasks."""

    tasks: list[Task]


class Element(Message):
    """One run of an array's command, as of its latest attempt."""

    id: str
    """No element of any other array has it. Its tasks have it in CORRAL_ELEMENT_ID."""
    array_index: int
    state: JobState
    attempt: int
    exit_code: int | None = None
    error: JobError | None = None
    start_time: Time | None = None
    end_time: Time | None = None


class ListElementsResponse(PageResponse):
    """One page of an array's elements."""

    elements: list[Element]


class LogPosition(Message):
    """How far one stream of one task has been read."""

    attempt: Attempt
    task: Annotated[str, StringConstraints(max_length=96)]
    stream: Stream
    offset: Offset


class StreamLogsRequest(Message):
    """Which of a job's logs to stream, and from where."""

    task: str | None = None
    attempt: Attempt | None = None
    first_attempt: Attempt | None = None
    """Read this attempt and every later one."""
    stream: Stream | None = None
    follow: StrictBool = False
    tail: Offset | None = None
    """Begin each stream this many bytes before its end."""
    positions: list[LogPosition] = Field(default_factory=list)
    """Where an earlier stream left off."""


class SearchLogsRequest(Message):
    """What to look for, and in which of a job's logs."""

    texts: Annotated[list[SearchText], Field(min_length=1, max_length=10)]
    """A line matches if it holds any of them, whatever the case of ASCII letters. They are taken literally."""
    task: str | None = None
    attempt: Attempt | None = None
    stream: Stream | None = None
    tail: Offset | None = None
    """Search only this many bytes at the end of each stream."""
