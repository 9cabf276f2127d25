"""Moves a job on: into the queue, onto its devices, and to its end or its next attempt."""

import signal
from collections.abc import Sequence

from app.controller.memory import job_request
from app.controller.step import Step
from app.domain.hosts import Allocation
from app.domain.jobs import MAX_REQUEUES, EndReason, Job
from app.domain.names import Ref
from app.domain.states import JobState, TaskState
from app.domain.tasks import Fault, Role, Task
from app.domain.units import format_duration
from app.store import jobs

_SHELL_CODES = {126: "a program is not executable", 127: "a program was not found"}
_ENDED_BY_CORRAL = (
    EndReason.CANCELLED,
    EndReason.TIME_LIMIT,
    EndReason.OUT_OF_MEMORY,
    EndReason.IDLE,
    EndReason.NODE_STOPPED,
)


def advance(step: Step, ref: Ref) -> None:
    job = jobs.find(step.transaction.connection, ref.id)
    if job is not None and job.state in (JobState.RUNNING, JobState.STOPPING):
        if not (remaining := step.memory.tasks_of(ref)):
            _conclude(step, job)
        elif job.end_reason is None and (trouble := _trouble(step, [t for t in remaining if t.exit_time is None])):
            jobs.interrupt(step.transaction, job, *trouble)
        if remaining and job.end_reason is not None:
            step.stop(remaining, job.end_reason)
    if job is not None and job.state is JobState.QUEUED:
        step.memory.queue.put(job_request(job))
    else:
        step.memory.queue.discard(ref)


def start(step: Step, ref: Ref, allocations: Sequence[Allocation]) -> None:
    job = jobs.find(step.transaction.connection, ref.id)
    if job is None or job.state is not JobState.QUEUED:
        # Changed by a request that shares this commit. The plan must be made again without it.
        step.due.add(ref)
        return
    jobs.move(step.transaction, job, JobState.RUNNING, "PLACED", start_time=step.transaction.now)
    step.add_tasks(job, Role.MAIN, dict(enumerate(allocations)))
    if job.node_id is not None:
        step.due.add(Ref("nodes", job.node_id))


def note_outcome(step: Step, task: Task) -> None:
    """The first task to fail decides the attempt, and its gang is stopped."""
    if task.fault is None and task.exit_code == 0 and task.state is not TaskState.CANCELLED:
        return
    job = jobs.find(step.transaction.connection, task.owner.id)
    assert job is not None
    decides = job.state is JobState.RUNNING
    if decides:
        # A peer on a good device often fails first, when the one on the broken device stops answering.
        trouble = _trouble(step, [task, *step.memory.tasks_of(job.ref)])
        blameless = trouble if trouble and trouble[0] is EndReason.DEVICE_FAILED else None
        jobs.interrupt(step.transaction, job, *(blameless or _failure(job, task)))
    if job.exit_code is None and task.exit_code is not None and (decides or job.end_reason in _ENDED_BY_CORRAL):
        jobs.update(step.transaction, job, exit_code=task.exit_code)


def _trouble(step: Step, tasks: Sequence[Task]) -> tuple[EndReason, str] | None:
    return next(filter(None, map(step.trouble, tasks)), None)


def _failure(job: Job, task: Task) -> tuple[EndReason, str]:
    who = f"Task {task.rank}" if job.spec.replicas > 1 else "The task"
    match task.fault:
        case Fault.START_FAILED:
            return EndReason.START_FAILED, f"{who} could not start: {task.message}."
        case Fault.TIME_LIMIT:
            return EndReason.TIME_LIMIT, f"It reached its time limit of {format_duration(job.spec.time_limit or 0)}."
        case Fault.OUT_OF_MEMORY:
            return (
                EndReason.OUT_OF_MEMORY,
                f"{who} ran out of memory: {task.message}. Ask for more `memory`, or use less.",
            )
        case Fault.LOST:
            return EndReason.TASK_LOST, f"{who} was lost: {task.message}."
    code, cause = task.exit_code or 0, f"; {task.message}." if task.message else "."
    meaning = _SHELL_CODES.get(code) if isinstance(job.spec.command, str) else None
    meaning = meaning or next((each.name for each in signal.Signals if code == 128 + each), None)
    return EndReason.TASK_FAILED, f"{who} exited with code {code}" + (f" ({meaning})" if meaning else "") + cause


def _conclude(step: Step, job: Job) -> None:
    transaction, reason, message = step.transaction, job.end_reason, job.end_message
    again = job.attempt + 1
    if unstored := step.memory.usage.pop(job.ref, None):
        jobs.update(transaction, job, usage=unstored.merged(job.usage))
    if reason is None:
        jobs.move(transaction, job, JobState.SUCCEEDED, "EXITED", exit_code=0)
    elif reason.blameless and job.spec.requeue and job.requeues_spent < MAX_REQUEUES:
        spent = job.requeues_spent + 1
        jobs.move(transaction, job, JobState.QUEUED, "REQUEUED", message, attempt=again, requeues_spent=spent)
    elif reason.worth_retrying and job.retries_spent < job.spec.max_retries:
        spent = job.retries_spent + 1
        jobs.move(transaction, job, JobState.QUEUED, "RETRIED", message, attempt=again, retries_spent=spent)
    else:
        jobs.move(transaction, job, reason.final_state, reason, message)
