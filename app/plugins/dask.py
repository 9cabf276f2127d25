"""Dask: a scheduler, workers, and the job's command as their client."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from app.plugins.certificates import gang_certificate
from app.plugins.flyte import Count, Pod, Recorded
from app.plugins.messages import PluginMessage, read
from app.plugins.support import address_of, not_installed, python_of, required_command, run_runner
from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Resources, Role, Seat

_CERTIFICATE = "job.pem"
_TLS = "DASK_DISTRIBUTED__COMM__TLS__"


class Cluster(Pod):
    n_workers: Annotated[Count, Field(ge=1)] = 1


class Workers(Pod):
    number_of_workers: Annotated[Count, Field(ge=1)] = 1


class DaskJob(PluginMessage):
    namespace: Recorded = None
    job_pod_spec: Pod = Pod()
    cluster: Cluster | None = None
    scheduler: Pod | None = None
    workers: Workers | None = None


def plan(request: Request) -> LaunchPlan:
    (job, warnings), command = read(DaskJob, request.custom), required_command(request)
    if job.cluster and job.workers:
        raise BadSpec("cannot be given with cluster; choose one", "plugin.custom.workers")
    count = job.workers.number_of_workers if job.workers else (job.cluster or Cluster()).n_workers
    workers, head = job.workers or job.cluster or Pod(), job.scheduler or job.cluster or Pod()
    size, python = workers.resources.over(request.resources), python_of(command)

    def service(seat: Seat, name: str, *options: str) -> Sequence[str]:
        # It opens an HTTP port even with no dashboard, so that one is left to the kernel.
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return [python, "-m", f"distributed.cli.dask_{name}", "--host", seat.address, *quiet, *options]

    def scheduler(seat: Seat, gang: Gang) -> Process:
        return _secured(Process(service(seat, "scheduler", "--protocol", "tls", "--port", str(seat.port))), seat, gang)

    def worker(seat: Seat, gang: Gang) -> Process:
        options = {
            "--name": f"worker-{seat.index}",
            "--worker-port": seat.port,
            "--nthreads": math.ceil(size.cpus) or size.slots or 1,
            "--memory-limit": size.memory or "auto",
            "--local-directory": seat.scratch,
        }
        words = (str(word) for option in options.items() for word in option)
        return _secured(Process(service(seat, "worker", *words)), seat, gang)

    def client(seat: Seat, gang: Gang) -> Process:
        return _secured(run_runner(seat, python, "dask", {"workers": count, "command": command}), seat, gang)

    own = dataclasses.replace(head.resources.over(Resources()), slots=0)
    roles = [
        Role("scheduler", 1, scheduler, own, deciders=0, image=head.image),
        Role("worker", count, worker, size, deciders=0, image=workers.image),
        Role("client", 1, client, job.job_pod_spec.resources.over(Resources()), image=job.job_pod_spec.image),
    ]
    missing = not_installed("distributed", "'dask[distributed]'")
    return LaunchPlan(roles, warnings=warnings, missing=missing, shared_memory=["sem.mp-*"])


def _secured(process: Process, seat: Seat, gang: Gang) -> Process:
    """Whoever can connect to a Dask scheduler can run code as the job's user, and TLS is its only lock."""
    names = ["CA_FILE", *(f"{side}__{part}" for side in ("SCHEDULER", "WORKER", "CLIENT") for part in ("CERT", "KEY"))]
    env = {_TLS + name: f"{seat.scratch}/{_CERTIFICATE}" for name in names}
    env["DASK_SCHEDULER_ADDRESS"] = f"tls://{address_of(gang.roles['scheduler'][0])}"
    env["DASK_TEMPORARY_DIRECTORY"] = seat.scratch
    return Process(process.command, env, {**process.files, _CERTIFICATE: gang_certificate(gang.key)})
