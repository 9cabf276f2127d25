"""Any job as Batch AI shows it."""

import shlex
from datetime import timedelta

import pydantic_core

from app.api.batchai.wire import resource_id
from app.api.google.wire import Json, optional_time, present
from app.domain.jobs import EndReason, Job
from app.domain.states import JobState
from app.domain.units import Micros, format_time
from app.plugins import batchai
from app.plugins.batchai.folders import path_segment
from app.plugins.batchai.toolkits import TOOL_TYPES

_ERROR_CODES = {
    EndReason.CANCELLED: "JobTerminate",
    EndReason.PREPARATION_FAILED: "JobPreparationFailed",
    EndReason.TIME_LIMIT: "JobMaxWallClockTimeExceeded",
}


def job_json(subscription: str, job: Job) -> Json:
    given = job.plugin.custom if job.plugin and job.plugin.type == batchai.TYPE else None
    name, (state, since) = job.alias or str(job.id), _execution_state(job)
    properties = {**given["properties"]} if given else _native_properties(job)
    if given:
        segment = path_segment(given.get("subscription", "corral"), job.project, job.alias or "", job.spec.nonce)
        properties["jobOutputDirectoryPathSegment"] = segment
    limit = job.spec.time_limit and _iso_duration(job.spec.time_limit)
    properties |= present(
        cluster={"id": resource_id(subscription, job.project, "clusters", job.pool)},
        priority=job.priority,
        constraints=present(maxWallClockTime=limit, maxRetryCount=job.spec.max_retries or None),
        toolType=next(tool for key, tool in TOOL_TYPES.items() if key in properties),
        creationTime=format_time(job.create_time),
        provisioningState="deleting" if job.delete_time else "succeeded",
        provisioningStateTransitionTime=format_time(job.delete_time or job.create_time),
        executionState=state,
        executionStateTransitionTime=format_time(since),
        executionInfo=_execution_info(job),
    )
    return {
        "id": resource_id(subscription, job.project, "jobs", name),
        "name": name,
        "type": "Microsoft.BatchAI/Jobs",
        "location": (given and given.get("location")) or job.pool,
        "tags": given.get("tags", {}) if given else job.labels,
        "properties": properties,
    }


def _iso_duration(seconds: float) -> str:
    """With no years, which the client cannot turn into a length of time."""
    days, rest = divmod(seconds, 86400)
    clock = str(pydantic_core.to_jsonable_python(timedelta(seconds=rest))).removeprefix("P") if rest else ""
    return f"P{f'{days:.0f}D' if days else ''}{clock}"


def _native_properties(job: Job) -> Json:
    spec = job.spec
    line, preparation = (each if isinstance(each, str) else shlex.join(each) for each in (spec.command, spec.prepare))
    return present(
        nodeCount=spec.replicas,
        customToolkitSettings={"commandLine": line},
        jobPreparation={"commandLine": preparation} if preparation else None,
        containerSettings={"imageSourceRegistry": {"image": spec.image}} if spec.image else None,
        environmentVariables=[{"name": name, "value": value} for name, value in spec.env.items()],
        secrets=[{"name": name} for name in spec.secret_names],
        inputDirectories=[{"id": name, "path": place} for name, place in spec.inputs.items()],
        outputDirectories=[
            {"id": name, "pathPrefix": place, "createNew": False} for name, place in spec.outputs.items()
        ],
    )


def _execution_state(job: Job) -> tuple[str, Micros]:
    if job.end_time:
        return "succeeded" if job.state is JobState.SUCCEEDED else "failed", job.end_time
    if job.state is JobState.STOPPING:
        return "terminating", job.stop_time or job.queue_time
    return "queued" if job.state is JobState.QUEUED else "running", job.start_time or job.queue_time


def _execution_info(job: Job) -> Json | None:
    if job.state is JobState.QUEUED:
        return None
    errors = None
    if job.state.ended and job.end_reason and job.state is not JobState.SUCCEEDED:
        code, details = _ERROR_CODES.get(job.end_reason, "JobFailed"), [{"name": "reason", "value": job.end_reason}]
        errors = [{"code": code, "message": job.end_message, "details": details}]
    return present(
        startTime=format_time(job.start_time or job.end_time or job.queue_time),
        endTime=optional_time(job.end_time),
        exitCode=job.exit_code if job.state.ended else None,
        errors=errors,
    )
