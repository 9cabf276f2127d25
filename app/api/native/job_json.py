"""Jobs and tasks as the native API shows them."""

from app.api.google.wire import Json, optional_time, present
from app.domain.arrays import ArrayJob
from app.domain.errors import counted
from app.domain.jobs import EndReason, Job, JobSpec
from app.domain.readings import Usage
from app.domain.roles import RoleSpec
from app.domain.tasks import NO_INDEX
from app.domain.units import format_duration, format_size, format_time, rough_duration
from app.scheduler.explain import Advice
from app.services.job_views import JobView
from app.services.jobs import TaskView
from app.services.planning import PlannedRole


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


def job_json(view: JobView) -> Json:
    job, spec, wait = view.job, view.job.spec, view.wait
    return present(
        # A job that was only validated has no id.
        name=job.name if job.id else "",
        id=str(job.id or ""),
        displayName=job.display_name,
        state=job.state,
        attempt=job.attempt,
        exitCode=job.exit_code,
        error=None
        if job.end_reason in (None, EndReason.THRESHOLD_REACHED)
        else {"reason": job.end_reason, "message": job.end_message},
        waiting=wait
        and present(
            reason=wait.reason,
            message=wait.message,
            blockedBy=wait.blocked_by,
            jobsAhead=view.jobs_ahead,
            estimatedStartTime=optional_time(view.estimate),
            suggestions=[*map(_suggestion, view.advice)] or None,
        ),
        backfilled=job.passed is not None,
        progress=job.share_done,
        arrayStatus=job.array and _array_status(job, job.array),
        warnings=spec.warnings or None,
        usage=job.usage and _usage_json(job.usage),
        idle=view.idleness
        and present(since=format_time(view.idleness.since), reclaimTime=optional_time(view.idleness.reclaim_time)),
        account=job.account,
        pool=job.pool,
        command=spec.command,
        workingDirectory=spec.working_directory or None,
        upload=job.upload,
        prepare=spec.prepare or None,
        inputs=spec.inputs or None,
        outputs=spec.outputs or None,
        volumes=spec.volumes or None,
        image=spec.image or None,
        registryUser=spec.registry_user or None,
        onHost=spec.on_host or None,
        resources=_size_json(spec) | present(model=spec.model or None, filter=spec.filter or None),
        replicas=spec.replicas,
        roles=[*map(_role_json, spec.roles)] or None,
        launchPlan=view.plan and {"roles": [*map(_planned_role_json, view.plan)]},
        hosts=spec.hosts or None,
        node=spec.node or None,
        worker=spec.worker,
        type=job.type,
        priority=job.priority,
        weight=spec.weight,
        preemptible=spec.preemptible,
        array=job.array and _array_json(job.array),
        plugin=job.plugin,
        after=[{"job": str(other), "condition": condition} for other, condition in spec.after] or None,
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


def _size_json(size: JobSpec | RoleSpec) -> Json:
    memory = format_size(size.memory) if size.memory else None
    return present(slots=size.slots, cpus=size.millicpus / 1000 or None, memory=memory)


def _role_json(role: RoleSpec) -> Json:
    return present(
        name=role.name,
        replicas=role.replicas,
        resources=_size_json(role),
        deciders=role.deciders,
        image=role.image or None,
    )


def _planned_role_json(planned: PlannedRole) -> Json:
    role, after, processes = planned
    tasks = [present(command=each.command, env=each.env, preparation=each.preparation or None) for each in processes]
    return {**_role_json(role), "after": after, **tasks[0], "tasks": tasks}


def _array_json(array: ArrayJob) -> Json:
    return present(
        size=array.size,
        parallelism=array.parallelism or None,
        minSuccesses=array.min_successes,
        minSuccessRatio=array.min_success_ratio,
        stopAtThreshold=array.stop_at_threshold or None,
    )


def _array_status(job: Job, array: ArrayJob) -> Json:
    queued = 0 if job.state.ended or job.end_reason else array.pending
    counts = {"queued": queued, "running": array.running, "succeeded": array.succeeded, "failed": array.failed}
    return {**counts, "cancelled": array.size - sum(counts.values())}


def _suggestion(advice: Advice) -> Json:
    if advice.time_limit:
        message = f"With a time limit of {rough_duration(advice.time_limit)} or less it would start now."
        return {"message": message, "update": {"timeLimit": format_duration(advice.time_limit)}}
    if advice.slots:
        message = f"With {counted(advice.slots, 'slot')} it would start now."
        return {"message": message, "update": {"resources": {"slots": advice.slots}}}
    message = "If it were preemptible it would start now, and give way when its devices are needed."
    return {"message": message, "update": {"preemptible": True}}


def task_json(view: TaskView) -> Json:
    task = view.task
    return present(
        id=view.label,
        arrayIndex=None if task.array_index == NO_INDEX else task.array_index,
        input=view.input,
        role=view.role,
        rank=task.rank,
        attempt=task.attempt,
        host=task.allocation.host,
        deviceIds=task.allocation.device_ids,
        port=task.allocation.port,
        state=task.state,
        exitCode=task.exit_code,
        message=task.message or None,
        attributes={"/".join(path): value for path, value in view.attributes.items()} or None,
        startTime=optional_time(task.start_time),
        endTime=optional_time(task.end_time),
    )
