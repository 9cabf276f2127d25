"""MPI: a launcher that runs `mpiexec`, and workers that stand in for ssh. See `app.runners.mpi`."""

import dataclasses
from collections.abc import Sequence

from app.plugins.flyte import Count, Replicas, ReplicasOrCount, RunPolicy, count_of
from app.plugins.messages import PluginMessage, read
from app.plugins.support import not_installed, python_of, required_command, run_runner, words_of
from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Resources, Role, Seat

SHARED_MEMORY = ("mpich_*", "nccl-*", "sem.mp-*", "ucx_shm_posix_*")
_MOST_SLOTS = 4096


class MpiJob(PluginMessage):
    num_workers: Count = 0
    num_launcher_replicas: Count = 0
    slots: Count = 0
    worker_replicas: ReplicasOrCount = Replicas()
    launcher_replicas: ReplicasOrCount = Replicas()
    run_policy: RunPolicy = RunPolicy()


def plan(request: Request) -> LaunchPlan:
    job, warnings = read(MpiJob, request.custom)
    command = job.launcher_replicas.command or words_of(required_command(request))
    if not (workers := count_of(job.num_workers, job.worker_replicas, "numWorkers")):
        raise BadSpec("should be at least 1", "plugin.custom.numWorkers")
    if count_of(job.num_launcher_replicas, job.launcher_replicas, "numLauncherReplicas") > 1:
        field = "numLauncherReplicas" if job.num_launcher_replicas else "launcherReplicas.replicas"
        raise BadSpec("should be 1; one launcher starts every rank", f"plugin.custom.{field}")
    if job.worker_replicas.command:
        warnings.append("plugin.custom.workerReplicas.command is only recorded; the workers need no ssh server")
    base = request.resources
    if job.slots and not request.slots_given:
        base = dataclasses.replace(base, slots=job.slots)
    resources = job.worker_replicas.spec.resources.over(base)
    if (slots := job.slots or resources.slots or 1) > _MOST_SLOTS:
        raise BadSpec(f"should be at most {_MOST_SLOTS}", "plugin.custom.slots")

    def process(seat: Seat, gang: Gang) -> Process:
        return mpi_process(seat, gang.key, gang.roles["worker"], command, slots, workers * slots)

    launcher = job.launcher_replicas.spec
    roles = [
        Role("worker", workers, process, resources, deciders=0, image=job.worker_replicas.spec.image),
        Role("launcher", 1, process, launcher.resources.over(Resources()), image=launcher.image),
    ]
    return job.run_policy.applied(
        LaunchPlan(
            roles,
            warnings=warnings,
            missing=not_installed("mpi4py", "mpi4py"),
            shared_memory=SHARED_MEMORY,
        )
    )


def mpi_process(
    seat: Seat, key: str, workers: Sequence[Seat], command: Sequence[str], slots: int, ranks: int
) -> Process:
    """Plays the seat's role, or the one that is added to its command: `worker`, or `launcher` and a command."""
    settings = {"role": seat.role, "key": key, "address": seat.address, "port": seat.port, "slots": slots}
    settings |= {"ranks": ranks, "command": command, "workers": [[each.address, each.port] for each in workers]}
    return run_runner(seat, python_of(command), "mpi", settings)
