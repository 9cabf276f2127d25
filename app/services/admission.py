"""Checks a submission against the pool, the node and the limits, and makes a job of it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from app.controller.memory import Memory
from app.domain.errors import FailedPrecondition, InvalidArgument, NotFound, ResourceExhausted, quoted, suggestion
from app.domain.jobs import Job, JobSpec, PrivateEnv
from app.domain.names import NodeName
from app.domain.nodes import Node
from app.domain.settings import Settings
from app.domain.states import NodeState
from app.domain.units import Micros, format_duration
from app.scheduler.explain import why_impossible
from app.services.access import Caller
from app.store import nodes


@dataclass(frozen=True, slots=True)
class Submission:
    spec: JobSpec
    private: PrivateEnv
    pool: str
    display_name: str
    type: str
    priority: int
    labels: Mapping[str, str]
    request_id: str | None
    grace_period_given: bool


class Admission:
    def __init__(self, memory: Memory, settings: Settings) -> None:
        self._memory = memory
        self._settings = settings

    def admit(self, connection: Connection, caller: Caller, project: str, given: Submission, now: Micros) -> Job:
        spec, pool, node_id = given.spec, given.pool, None
        if spec.node:
            node = _find_node(connection, project, spec.node)
            spec, pool, node_id = _fit_to_node(spec, pool, node), node.pool, node.id
        else:
            pool = self._checked_pool(pool, spec)
        longest_grace = self._settings.pool(pool).max_grace_period
        if spec.grace_period > longest_grace:
            if given.grace_period_given:
                raise InvalidArgument(
                    f"pool {pool} allows at most {format_duration(longest_grace)}", field="gracePeriod"
                )
            spec = dataclasses.replace(spec, grace_period=longest_grace)
        job = Job(
            0,
            project,
            caller.account,
            pool,
            given.display_name,
            given.type,
            given.priority,
            given.labels,
            spec,
            now,
            node_id,
            given.request_id,
        )
        self.check_can_wait(connection, job)
        return job

    def check_can_wait(self, connection: Connection, job: Job) -> None:
        """Refuses a job that could never start, or whose account already has too many waiting."""
        if job.node_id is None:
            if problem := why_impossible(self._memory.cluster, job.shape):
                raise InvalidArgument(problem, field="resources", reason="IMPOSSIBLE_REQUEST")
        elif (node := nodes.find(connection, job.node_id)) is None:
            raise FailedPrecondition(f"{job.spec.node} has been deleted; submit a new job", field="node")
        elif not (node.state is NodeState.READY or node.state.coming_up):
            raise FailedPrecondition(f"{node.name} is {node.state}; start it first", field="node")
        most = self._settings.limits.waiting_jobs_per_account
        if self._memory.queue.waiting_per_account[job.account] >= most:
            raise ResourceExhausted(
                f"This account already has {most} waiting jobs (limits.waiting_jobs_per_account); wait or cancel some.",
                reason="LIMIT_REACHED",
            )

    def _checked_pool(self, pool: str, spec: JobSpec) -> str:
        cluster = self._memory.cluster
        pool = pool or cluster.pools[0]
        if pool not in cluster.pools:
            raise InvalidArgument(f"there is no pool {quoted(pool)}; {suggestion(pool, cluster.pools)}", field="pool")
        for name in spec.hosts:
            if (host := self._memory.host(name)) is None or host.pool != pool:
                hint = suggestion(name, (use.host.name for use in cluster.in_pool(pool)))
                raise InvalidArgument(f"pool {pool} has no host {quoted(name)}; {hint}", field="hosts")
        if spec.replicas > (most := self._settings.limits.gang_tasks):
            raise InvalidArgument(f"a gang has at most {most} tasks (limits.gang_tasks)", field="replicas")
        return pool


def _find_node(connection: Connection, project: str, text: str) -> Node:
    name = NodeName.parse(text, "node")
    if name.project != project:
        raise InvalidArgument(f"{quoted(text)} is not in the job's project, {project}", field="node")
    if (node := nodes.find_by_name(connection, name)) is None:
        raise NotFound(f"{quoted(text)} does not exist", field="node")
    return node


def _fit_to_node(spec: JobSpec, pool: str, node: Node) -> JobSpec:
    conflicts = {
        "pool": pool not in ("", node.pool),
        "replicas": spec.replicas not in (1, node.workers),
        "hosts": spec.hosts,
        "resources": spec.slots > node.slots or spec.millicpus or spec.model or spec.filter,
    }
    for field, conflicting in conflicts.items():
        if conflicting:
            raise InvalidArgument(
                f"conflicts with the node, which gives each of {node.workers} tasks {node.slots} slots "
                f"in pool {node.pool}; leave it out",
                field=field,
            )
    return dataclasses.replace(spec, replicas=node.workers, slots=node.slots)
