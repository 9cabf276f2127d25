"""Routes for jobs."""

import re
from collections.abc import Mapping
from typing import Annotated

from fastapi import Query, Response

from app.api.google.paging import Paged, Searched
from app.api.google.routing import Call, api_router
from app.api.google.wire import Empty, Json, RequestIdParameter, WaitRequest, optional_time, present, reply
from app.api.native import job_messages as messages
from app.domain.environment import is_forwarded
from app.domain.errors import InvalidArgument, quoted
from app.domain.jobs import DEFAULT_GRACE_PERIOD, JobSpec, PrivateEnv
from app.domain.readings import Usage
from app.domain.tasks import Attributes, Task
from app.domain.units import format_duration, format_size, format_time
from app.services.admission import Submission
from app.services.jobs import FIELDS, JobView

router = api_router("/v1/projects/{project}/jobs", "Jobs")

_DEFAULT_PAGE_SIZE = 100


@router.post("", response_model=messages.Job)
async def submit_job(
    call: Call,
    project: str,
    body: messages.JobSubmission,
    validate_only: Annotated[bool, Query(alias="validateOnly", description="Check it and store nothing.")] = False,
    request_id: RequestIdParameter = "",
) -> Response:
    """Returns once the job is on disk. One that the pool could never hold is refused."""
    submission = _submission(body, request_id)
    return reply(_job_json(await call.services.jobs.submit(call.caller, project, submission, validate_only)))


@router.get("", response_model=messages.ListJobsResponse)
async def list_jobs(call: Call, project: str, listing: Searched) -> Response:
    """Newest first, 100 a page by default. Project `-` means all."""
    page = await call.services.jobs.list(call.caller, project, listing.query(FIELDS, _DEFAULT_PAGE_SIZE))
    return listing.reply("jobs", page, _job_json)


@router.get("/{job}", response_model=messages.Job)
async def get_job(call: Call, project: str, job: str) -> Response:
    return reply(_job_json(await call.services.jobs.get(call.caller, project, job_number(job))))


@router.delete("/{job}", response_model=Empty)
async def delete_job(call: Call, project: str, job: str) -> Response:
    """Forgets a job that has ended, with its logs, output folder and secrets."""
    await call.services.jobs.delete(call.caller, project, job_number(job))
    return reply({})


@router.post("/{job}:cancel", response_model=messages.Job)
async def cancel_job(call: Call, project: str, job: str, body: Empty | None = None) -> Response:
    """A running job gets its stop signal and grace period. A job that has ended is returned as it is."""
    return reply(_job_json(await call.services.jobs.cancel(call.caller, project, job_number(job))))


@router.post("/{job}:retry", response_model=messages.Job)
async def retry_job(call: Call, project: str, job: str, body: Empty | None = None) -> Response:
    """Queues a failed or cancelled job again, as its next attempt."""
    return reply(_job_json(await call.services.jobs.retry(call.caller, project, job_number(job))))


@router.post("/{job}:wait", response_model=messages.Job)
async def wait_job(call: Call, project: str, job: str, body: WaitRequest) -> Response:
    """Returns when the job has ended or the time is up."""
    waiting = call.services.jobs.wait(call.caller, project, job_number(job), body.timeout)
    return reply(_job_json(await call.unless_abandoned(waiting)))


@router.get("/{job}/tasks", response_model=messages.ListTasksResponse)
async def list_tasks(
    call: Call, project: str, job: str, listing: Paged, attempt: Annotated[messages.Attempt | None, Query()] = None
) -> Response:
    """The tasks of every attempt, or of one, oldest first."""
    page, attributes = await call.services.jobs.tasks(call.caller, project, job_number(job), attempt, listing.query())
    return listing.reply("tasks", page, lambda task: _task_json(task, attributes))


def job_number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InvalidArgument(f"{quoted(text)} is not a job's id, which is a number", field="job")
    return int(text)


def _submission(body: messages.JobSubmission, request_id: str) -> Submission:
    if both := body.env.keys() & body.secrets.keys():
        raise InvalidArgument(f"{quoted(min(both))} is in env too; give it once", field="secrets")
    if request_id and body.request_id not in ("", request_id):
        raise InvalidArgument("differs between the query and the body; give it once", field="requestId")
    resources = body.resources
    spec = JobSpec(
        command=body.command,
        working_directory=body.working_directory,
        slots=resources.slots,
        millicpus=round(resources.cpus * 1000),
        memory=resources.memory or 0,
        model=resources.model,
        filter=resources.filter,
        replicas=body.replicas,
        hosts=[name.removeprefix("hosts/") for name in body.hosts],
        node=body.node,
        requeue=body.requeue,
        weight=body.weight,
        preemptible=body.preemptible,
        time_limit=body.time_limit,
        max_retries=body.max_retries,
        stop_signal=body.stop_signal,
        grace_period=DEFAULT_GRACE_PERIOD if body.grace_period is None else body.grace_period,
        env=body.env,
        secret_names=sorted(body.secrets),
    )
    return Submission(
        spec,
        PrivateEnv(body.secrets, {name: value for name, value in body.inherited_env.items() if is_forwarded(name)}),
        body.pool.removeprefix("pools/"),
        body.display_name,
        body.type,
        body.priority,
        body.labels,
        request_id or body.request_id or None,
        grace_period_given=body.grace_period is not None,
    )


def _usage_json(usage: Usage) -> Json | None:
    found: Json = {}
    if usage.utilization_seconds:
        mean = round(usage.utilization_sum / usage.utilization_seconds, 1)
        found |= {"meanUtilization": mean, "peakUtilization": usage.peak_utilization}
    if usage.device_memory_seconds:
        mean = round(usage.device_memory_sum / usage.device_memory_seconds)
        found |= {"meanDeviceMemory": mean, "peakDeviceMemory": usage.peak_device_memory}
    if usage.memory_seconds:
        found |= {"meanMemory": round(usage.memory_sum / usage.memory_seconds), "peakMemory": usage.peak_memory}
    return found or None


def _job_json(view: JobView) -> Json:
    job, spec, wait = view.job, view.job.spec, view.wait
    return present(
        # A job that was only validated has no id.
        name=job.name if job.id else "",
        id=str(job.id or ""),
        displayName=job.display_name,
        state=job.state,
        attempt=job.attempt,
        exitCode=job.exit_code,
        error=job.end_reason and {"reason": job.end_reason, "message": job.end_message},
        waiting=wait
        and {
            "reason": wait.reason,
            "message": wait.message,
            "blockedBy": wait.blocked_by,
            "jobsAhead": view.jobs_ahead,
        },
        progress=job.progress,
        usage=job.usage and _usage_json(job.usage),
        idle=view.idleness
        and present(since=format_time(view.idleness.since), reclaimTime=optional_time(view.idleness.reclaim_time)),
        account=job.account,
        pool=job.pool,
        command=spec.command,
        workingDirectory=spec.working_directory or None,
        resources=present(
            slots=spec.slots,
            cpus=spec.millicpus / 1000 or None,
            memory=format_size(spec.memory) if spec.memory else None,
            model=spec.model or None,
            filter=spec.filter or None,
        ),
        replicas=spec.replicas,
        hosts=spec.hosts or None,
        node=spec.node or None,
        type=job.type,
        priority=job.priority,
        weight=spec.weight,
        preemptible=spec.preemptible,
        requeue=spec.requeue,
        timeLimit=spec.time_limit and format_duration(spec.time_limit),
        maxRetries=spec.max_retries,
        stopSignal=spec.stop_signal,
        gracePeriod=format_duration(spec.grace_period),
        env=spec.env,
        secretNames=spec.secret_names,
        labels=job.labels,
        requestId=job.request_id,
        createTime=format_time(job.create_time),
        startTime=optional_time(job.start_time),
        endTime=optional_time(job.end_time),
    )


def _task_json(task: Task, attributes: Mapping[int, Attributes]) -> Json:
    return present(
        id=str(task.rank),
        role=task.role,
        rank=task.rank,
        attempt=task.attempt,
        host=task.allocation.host,
        deviceIds=task.allocation.device_ids,
        port=task.allocation.port,
        state=task.state,
        exitCode=task.exit_code,
        message=task.message or None,
        attributes={"/".join(path): value for path, value in attributes.get(task.rank, {}).items()} or None,
        startTime=optional_time(task.start_time),
        endTime=optional_time(task.end_time),
    )
