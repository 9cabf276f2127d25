"""Keeps tasks off ports that other programs hold, which the scheduler cannot know of."""

import dataclasses
from collections.abc import Callable, Sequence

from app.domain.hosts import Allocation
from app.scheduler.cluster import Cluster
from app.scheduler.plan import Start


def avoiding_busy_ports(starts: Sequence[Start], cluster: Cluster, is_busy: Callable[[str, int], bool]) -> list[Start]:
    """A task keeps its port if there is no better."""
    planned = {each.port for start in starts for each in start.allocations}
    spare = (port for port in cluster.ports if port not in planned and port not in cluster.taken_ports)

    def moved(seat: Allocation) -> Allocation:
        if seat.port is None or not is_busy(seat.host, seat.port):
            return seat
        return dataclasses.replace(seat, port=next((port for port in spare if not is_busy(seat.host, port)), seat.port))

    return [
        start if start.request.demand.node_id else start._replace(allocations=tuple(map(moved, start.allocations)))
        for start in starts
    ]
