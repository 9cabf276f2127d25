"""Takes one attempt of a job, or of an array's element, from its start to its end, and decides what follows it."""

from collections.abc import Sequence

from app.controller.cycle import Cycle, payer_of
from app.controller.requests import job_gang
from app.controller.workloads.failures import describe_failure
from app.controller.workloads.verdicts import deciding_tasks, has_succeeded, verdict_on
from app.domain.jobs import MAX_REQUEUES, Element, EndReason, Job
from app.domain.names import Ref
from app.domain.roles import ranks_by_shape, role_of_rank
from app.domain.states import JobState, TaskState
from app.domain.tasks import Fault, GangKey, Task, TaskRole
from app.scheduler.placement import Allocations
from app.store.repositories import runs, tasks

# An attempt that was stopped for one of these reasons takes its exit code from a task that ends afterwards. After any
# other reason, a later exit only follows from the first failure.
_ENDED_BY_CORRAL = (
    EndReason.CANCELLED,
    EndReason.TIME_LIMIT,
    EndReason.OUT_OF_MEMORY,
    EndReason.IDLE,
    EndReason.DISK_LIMIT,
    EndReason.NODE_STOPPED,
)
_ENDED_WITH_ARRAY = (EndReason.ARRAY_FAILED, EndReason.THRESHOLD_REACHED, EndReason.NODE_STOPPED)
_MOST_STOPS = 64
"""The rest of a larger gang is stopped from the backlog."""


def begin(cycle: Cycle, job: Job, run: Job | Element, allocations: Allocations) -> None:
    """Creates the attempt's tasks."""
    gang = job_gang(job, run, job.pool)
    cycle.charges.add_wait(payer_of(gang), run.queue_time, cycle.transaction.now)
    if job.spec.roles and job.node_id is None:
        # The scheduler lists the allocations by shape, and not by rank.
        unordered = dict(zip(ranks_by_shape(job.spec.roles), allocations, strict=True))
        by_rank = {rank: unordered[rank] for rank in sorted(unordered)}
    else:
        by_rank = dict(enumerate(allocations))
    cycle.add_tasks(gang, by_rank, job_id=job.id, node_id=job.node_id, attempt=run.attempt, role=TaskRole.MAIN)
    if job.node_id is not None:
        cycle.due.add(Ref("nodes", job.node_id))


def reconcile(cycle: Cycle, gang: GangKey) -> None:
    """For a job or an element that is RUNNING or STOPPING."""
    job = cycle.job_of(gang)
    run = cycle.run_of(gang)
    unreleased = cycle.cache.tasks_in(gang)
    not_exited = [task for task in unreleased if task.exit_time is None]
    succeeded = False
    if job.spec.roles and run.end_reason is None and len(not_exited) < job.spec.replicas:
        succeeded = _apply_verdict(cycle, gang)
    if not unreleased:
        _finish(cycle, gang)
        return

    if run.end_reason is None and not succeeded:
        eviction = _first_eviction_reason(cycle, not_exited)
        if eviction:
            runs.interrupt(cycle.transaction, run, *eviction)
    if run.end_reason is not None:
        to_stop = [task for task in not_exited if task.state.wanted]
        cycle.stop(to_stop[:_MOST_STOPS], run.end_reason)
        if len(to_stop) > _MOST_STOPS:
            cycle.cache.backlog.add([job.ref])

    cached = cycle.cache.cluster.gangs[gang]
    if cached.request.time_limit != job.spec.time_limit:
        cycle.commands.time_limits |= {task.id: job.spec.time_limit for task in not_exited}
    cycle.cache.update_gang(job_gang(job, run, cached.pool, finishing=succeeded or not not_exited))


def note_outcome(cycle: Cycle, task: Task) -> None:
    """For a task that has exited or failed. The first task to fail decides the attempt, whose other tasks then stop."""
    if task.fault is None and task.exit_code == 0 and task.state is not TaskState.CANCELLED:
        return
    job = cycle.job_of(task.gang)
    run = cycle.run_of(task.gang)
    is_first_failure = run.state is JobState.RUNNING

    # A task on a lost host may still be running, and a new attempt could overlap with it. So the loss replaces any
    # reason for which the job would run again without spending a retry.
    if task.fault is Fault.HOST_LOST and run.end_reason and (run.end_reason.blameless or run.end_reason.is_preemption):
        runs.interrupt(cycle.transaction, run, *describe_failure(job, task))

    if is_first_failure:
        if job.spec.roles and _is_left_to_the_verdict(cycle, job, task):
            return
        _blame(cycle, task)
    if task.fault is Fault.TIME_LIMIT and not _is_deciding(job, task):
        # Each host enforces the limit by itself, so a helper may report it first. Its exit code is not the program's.
        return
    gives_exit_code = is_first_failure or (run.end_reason in _ENDED_BY_CORRAL and _is_deciding(job, task))
    if gives_exit_code and run.exit_code is None and task.exit_code is not None:
        runs.update(cycle.transaction, run, exit_code=task.exit_code)


def _is_left_to_the_verdict(cycle: Cycle, job: Job, task: Task) -> bool:
    """In a plugin's gang, a task is not blamed at once if a peer failed first, or at all after the gang's success."""
    return task.fault is Fault.PEER_FAILED or has_succeeded(job.spec.roles, _all_tasks(cycle, task.gang))


def _is_deciding(job: Job, task: Task) -> bool:
    """Whether the task's result counts for the attempt. In a job without roles, every task's does."""
    role_and_index = role_of_rank(job.spec.roles, task.rank)
    if role_and_index is None:
        return True
    role, index = role_and_index
    return index < role.deciders


def _apply_verdict(cycle: Cycle, gang: GangKey) -> bool:
    """For a plugin's gang. Returns whether the attempt has succeeded, so that only its helper tasks are left."""
    job = cycle.job_of(gang)
    verdict = verdict_on(job.spec.roles, _all_tasks(cycle, gang), cycle.transaction.now)
    # The verdict's tasks are fresh from the database, but changes must be made to the cache's objects.
    cached = cycle.cache.tasks
    cycle.stop([cached[task.id] for task in verdict.unwanted if task.id in cached], "FINISHED")
    if verdict.review_time:
        # An array's elements share the job's alarm.
        cycle.alarms[job.ref] = min(verdict.review_time, cycle.alarms.get(job.ref, verdict.review_time))
    if verdict.blamed:
        _blame(cycle, verdict.blamed)
        runs.update(cycle.transaction, cycle.run_of(gang), exit_code=verdict.blamed.exit_code)
    return verdict.succeeded


def _all_tasks(cycle: Cycle, gang: GangKey) -> list[Task]:
    """The current attempt's tasks by rank, including those that have been released."""
    owner, index = gang
    return tasks.of_attempt(cycle.transaction.connection, owner, cycle.run_of(gang).attempt, index)


def _blame(cycle: Cycle, task: Task) -> None:
    """Stops the attempt for the task's failure, or for a broken device if the gang has one."""
    # A task on a good device often fails first, when its peer on the broken device stops answering.
    eviction = _first_eviction_reason(cycle, [task, *cycle.cache.tasks_in(task.gang)])
    if eviction and eviction[0] is EndReason.DEVICE_FAILED:
        reason, message = eviction
    else:
        reason, message = describe_failure(cycle.job_of(task.gang), task)
    runs.interrupt(cycle.transaction, cycle.run_of(task.gang), reason, message)


def _first_eviction_reason(cycle: Cycle, gang_tasks: Sequence[Task]) -> tuple[EndReason, str] | None:
    for task in gang_tasks:
        if eviction := cycle.eviction_reason(task):
            return eviction
    return None


def _succeeded_before_stop(cycle: Cycle, job: Job, gang: GangKey) -> bool:
    """Whether the attempt had already succeeded when it was told to stop, so that it must not run again."""
    deciding = _all_tasks(cycle, gang)
    if job.spec.roles:
        deciding = deciding_tasks(job.spec.roles, deciding)
    return all(task.state is TaskState.SUCCEEDED for task in deciding)


def _finish(cycle: Cycle, gang: GangKey) -> None:
    """Once the attempt's last task is released, ends the job or element, or queues it for another attempt."""
    transaction = cycle.transaction
    job = cycle.job_of(gang)
    run = cycle.run_of(gang)
    if run.end_reason is None and job.spec.replicas > 1 and not job.spec.roles:
        # A failure that was reported while the job was set aside has not been noted yet.
        for task in _all_tasks(cycle, gang):
            note_outcome(cycle, task)
    reason = run.end_reason
    message = run.end_message
    next_attempt = run.attempt + 1
    if reason is EndReason.REQUEUED:
        # A script may ask for this and then exit with 0.
        runs.move(transaction, run, JobState.QUEUED, reason, message, attempt=next_attempt)
    elif reason is None or ((reason.is_preemption or reason.blameless) and _succeeded_before_stop(cycle, job, gang)):
        runs.move(transaction, run, JobState.SUCCEEDED, "EXITED")
    elif reason.is_preemption:
        runs.move(transaction, run, JobState.QUEUED, reason, message, attempt=next_attempt)
    elif reason.blameless and job.spec.requeue and run.requeues_spent < MAX_REQUEUES:
        spent = run.requeues_spent + 1
        runs.move(transaction, run, JobState.QUEUED, "REQUEUED", message, attempt=next_attempt, requeues_spent=spent)
    elif reason.worth_retrying and run.retries_spent < job.spec.max_retries:
        spent = run.retries_spent + 1
        runs.move(transaction, run, JobState.QUEUED, "RETRIED", message, attempt=next_attempt, retries_spent=spent)
    elif isinstance(run, Element) and reason in _ENDED_WITH_ARRAY:
        # An element that was only stopped with its array has neither failed nor succeeded.
        runs.move(transaction, run, JobState.CANCELLED, reason, message)
    else:
        runs.move(transaction, run, reason.final_state, reason, message)
