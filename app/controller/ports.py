"""Keeps tasks off ports that other programs hold, which the scheduler cannot know of."""

import dataclasses
from collections.abc import Callable, Sequence

from app.domain.hosts import Allocation
from app.scheduler.cluster import Cluster
from app.scheduler.plan import Start


def avoiding_busy_ports(starts: Sequence[Start], cluster: Cluster, is_busy: Callable[[str, int], bool]) -> list[Start]:
    """A task keeps its port if there is no better."""
    if not (planned := {port for start in starts for each in start.allocations for port in each.ports}):
        return list(starts)
    spare = (port for port in cluster.ports if port not in planned and port not in cluster.taken_ports)

    def moved(seat: Allocation) -> Allocation:
        free = (port for port in spare if not is_busy(seat.host, port))
        ports = tuple(next(free, port) if is_busy(seat.host, port) else port for port in seat.ports)
        return seat if ports == seat.ports else dataclasses.replace(seat, ports=ports)

    return [
        start
        if start.request.demand.node_id and start.request.demand.worker is None
        else start._replace(allocations=tuple(map(moved, start.allocations)))
        for start in starts
    ]
