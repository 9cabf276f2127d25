"""One scheduling pass."""

import heapq
from dataclasses import dataclass, field

from app.domain.hosts import Allocation
from app.scheduler.cluster import Cluster, Holding, Horizon
from app.scheduler.explain import describe_shortage
from app.scheduler.placement import Resource, find_offers, fits, place, resources_used
from app.scheduler.queue import Queue, Request


@dataclass
class Plan:
    starts: list[tuple[Request, tuple[Allocation, ...]]] = field(default_factory=list)
    refusals: list[tuple[Request, str]] = field(default_factory=list)
    """Requests that may not wait and cannot start, with the reason."""
    reserved: dict[Resource, Request] = field(default_factory=dict)
    """What is kept for a blocked request, so that later ones cannot starve it."""


def schedule(cluster: Cluster, queue: Queue) -> Plan:
    """Goes through the queue by priority and then age. Changes neither argument."""
    plan = Plan()
    trial = cluster.fork()
    heads = [(line[0].order, 0, line) for line in queue.lines()]
    heapq.heapify(heads)
    while heads:
        _, index, line = heapq.heappop(heads)
        request = line[index]
        if allocations := place(trial, request.shape, plan.reserved):
            plan.starts.append((request, allocations))
            _take(trial, request, allocations)
        elif request.shape.immediate:
            plan.refusals.append((request, describe_shortage(trial, request.shape, plan.reserved)))
        else:
            # The rest of this line has the same shape, so it cannot start either.
            _reserve(trial, request, plan.reserved)
            continue
        if index + 1 < len(line):
            heapq.heappush(heads, (line[index + 1].order, index + 1, line))
    return plan


def _take(trial: Cluster, request: Request, allocations: tuple[Allocation, ...]) -> None:
    if request.shape.node_id is not None:
        del trial.lendable[request.shape.node_id]
        return
    for rank, allocation in enumerate(allocations):
        trial.hold((request.ref, rank), Holding(request.name, allocation, lasting=request.ref.kind == "nodes"))


def _reserve(trial: Cluster, request: Request, reserved: dict[Resource, Request]) -> None:
    shape = request.shape
    # Waiting helps only if other jobs' ends will make room; otherwise the request blocks nobody.
    if shape.node_id is not None or not fits(trial, shape, Horizon.JOBS_ENDED):
        return
    for offers in find_offers(trial, shape, Horizon.JOBS_ENDED):
        if sum(offer.tasks for offer in offers) >= shape.replicas:
            for offer in offers:
                for resource in resources_used(offer.host, offer.group, shape):
                    reserved.setdefault(resource, request)
