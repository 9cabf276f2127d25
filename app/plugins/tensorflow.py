"""TensorFlow: a chief, workers, parameter servers and an evaluator, each with its TF_CONFIG."""

import json

from app.plugins.flyte import Count, Replicas, ReplicasOrCount, RunPolicy, count_of
from app.plugins.messages import PluginMessage, read
from app.plugins.support import address_of, not_installed, required_command
from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Resources, Role, Seat

_LINGER = 10


class TensorFlowJob(PluginMessage):
    workers: Count = 0
    worker_replicas: ReplicasOrCount = Replicas()
    ps_replicas: ReplicasOrCount = Replicas()
    chief_replicas: ReplicasOrCount = Replicas()
    evaluator_replicas: ReplicasOrCount = Replicas()
    run_policy: RunPolicy = RunPolicy()


def plan(request: Request) -> LaunchPlan:
    (job, warnings), command = read(TensorFlowJob, request.custom), required_command(request)
    workers = count_of(job.workers, job.worker_replicas, "workers")
    chiefs, servers, evaluators = (
        each.spec.replicas for each in (job.chief_replicas, job.ps_replicas, job.evaluator_replicas)
    )
    for field, count in (("chiefReplicas", chiefs), ("evaluatorReplicas", evaluators)):
        if count > 1:
            raise BadSpec("should be 0 or 1; TensorFlow allows no more", f"plugin.custom.{field}")
    if not (chiefs or workers):
        raise BadSpec("should be at least 1, unless there is a chief", "plugin.custom.workers")

    def process(seat: Seat, gang: Gang) -> Process:
        cluster = {name: [*map(address_of, seats)] for name, seats in gang.roles.items() if name != "evaluator"}
        config = {"cluster": cluster, "task": {"type": seat.role, "index": seat.index}}
        return Process(command, {"TF_CONFIG": json.dumps(config), "NO_GCE_CHECK": "true"})

    def role(name: str, count: int, given: Replicas, computes: bool, linger: float) -> Role:
        resources = given.spec.resources.over(request.resources if computes else Resources())
        deciders = int(name == ("chief" if chiefs else "worker"))
        return Role(name, count, process, resources, deciders=deciders, linger=linger, image=given.spec.image)

    # With parameter servers, workers serve until they are stopped. Without, they end a moment after the chief.
    roles = [
        role("chief", chiefs, job.chief_replicas, True, 0),
        role("worker", workers, job.worker_replicas, True, 0 if servers and chiefs else _LINGER),
        role("ps", servers, job.ps_replicas, False, 0),
        role("evaluator", evaluators, job.evaluator_replicas, True, _LINGER),
    ]
    missing = not_installed("tensorflow", "tensorflow")
    echoes = ["UnavailableError", "UNAVAILABLE: ", "Error reported from /job:"]
    return job.run_policy.applied(LaunchPlan(roles, warnings=warnings, missing=missing, echoes=echoes))
