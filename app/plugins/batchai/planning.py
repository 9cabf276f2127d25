"""Makes the launch plan of a Batch AI job."""

import dataclasses
import re

from app.plugins import mpi, pytorch
from app.plugins.batchai.folders import Folders, check_unique
from app.plugins.batchai.messages import BatchJob
from app.plugins.batchai.shell import NODE_SCRIPT, expanding, exports, has_variables
from app.plugins.batchai.toolkits import Program, layout_of
from app.plugins.messages import read
from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Role, Seat

TYPE = "batchai"
_WEEK = 7 * 86400


def plan(request: Request) -> LaunchPlan:
    if request.command:
        raise BadSpec("is not used by a Batch AI job, whose toolkit settings say what runs; leave it out", "command")
    job, warnings = read(BatchJob, request.custom)
    given, folders = job.properties, Folders(job, request)
    size = (
        request.resources if request.slots_given else dataclasses.replace(request.resources, slots=request.host_slots)
    )
    layout = layout_of(given, size.slots)
    names = [each.name for each in given.environment_variables] + [each.name for each in given.secrets]
    check_unique(names, "environmentVariables")
    variables = {each.name: each.value for each in given.environment_variables}
    computed = {name: expanding(value) for name, value in variables.items() if has_variables(value)}
    files = {"node.sh": NODE_SCRIPT, "folders.sh": folders.script(), "variables.sh": exports(computed)}

    def process(seat: Seat, gang: Gang) -> Process:
        seats, script = gang.roles["node"], ["/bin/sh", f"{seat.scratch}/node.sh"]
        gpus = str(size.slots if seat.device_type == "gpu" else 0)
        env = {
            "AZ_BATCHAI_NUM_GPUS": gpus,
            "AZ_BATCHAI_NUM_GPUS_PER_NODE": gpus,
            "AZ_BATCH_HOST_LIST": ",".join(each.address for each in seats),
            **layout.env(seats),
            **{name: value for name, value in variables.items() if name not in computed},
        }
        hosts = ["localhost"] if len(seats) == 1 else [each.address for each in seats]
        own = {**files, "hosts": "".join(f"{host} slots={size.slots or 1}\n" for host in hosts)}
        if layout.mpi_slots:
            own |= mpi.mpi_process(seat, gang.key, seats, (), layout.mpi_slots, layout.mpi_ranks).files
        command = [*script, *(word for each in layout.programs(seat.index, seats) for word in _words(each))]
        preparation = given.job_preparation and Program("preparation", "-job_prep", given.job_preparation.command_line)
        return Process(command, env, own, [*script, *_words(preparation)] if preparation else ())

    registry = given.container_settings and given.container_settings.image_source_registry
    credentials, limit = registry and registry.credentials, given.constraints.max_wall_clock_time
    image = registry.full_name if registry else ""
    warnings += [f"The secret {each.name} has no value here." for each in given.secrets if each.value is None]
    return LaunchPlan(
        [Role("node", given.node_count, process, size, deciders=layout.deciders, image=image, ports=layout.ports)],
        time_limit=limit.total_seconds() if limit else None,
        fallback_time_limit=_WEEK,
        max_retries=given.constraints.max_retry_count,
        priority=given.priority,
        labels=_labels(job),
        inputs=folders.inputs,
        outputs=folders.outputs,
        volumes=request.volumes,
        registry_user=credentials.username if credentials else "",
        registry_password=(credentials.password or "") if credentials else "",
        warnings=[*warnings, *folders.warnings],
        secrets={each.name: each.value for each in given.secrets if each.value is not None},
        custom=job.model_dump(mode="json", by_alias=True, exclude_unset=True),
        echoes=pytorch.ECHOES,
        shared_memory=mpi.SHARED_MEMORY,
    )


def _words(program: Program) -> list[str]:
    variables = exports({name: expanding(value) for name, value in program.env.items()}).rstrip()
    return [program.kind, program.suffix, variables, program.line]


def _labels(job: BatchJob) -> dict[str, str]:
    """Tags that could not be labels are only recorded."""
    tags = {**job.tags, **({"experiment": job.properties.experiment_name} if job.properties.experiment_name else {})}
    return {
        key: value
        for key, value in tags.items()
        if re.fullmatch(r"\w[\w./-]{0,62}", key, re.ASCII) and len(value) <= 256
    }
