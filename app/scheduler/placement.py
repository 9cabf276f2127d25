"""Where a gang goes: best fit on the fewest hosts, on one device model and, for TPUs, within one slice."""

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from app.domain.hosts import Allocation, Shape, slice_of
from app.scheduler.cluster import Cluster, Horizon, HostUse, Room
from app.scheduler.matching import eligible_groups, eligible_hosts
from app.scheduler.selection import count_tasks, pick_devices
from corral.devices import DeviceGroup

Resource = tuple[str, str]
"""A host's name, and `cpus`, `memory` or `devices/` with the name of one of its groups."""


@dataclass(frozen=True, slots=True)
class Offer:
    """Room for some of a gang's tasks on one host."""

    host: str
    group: DeviceGroup | None
    room: Room
    tasks: int


def resources_used(host: str, group: DeviceGroup | None, shape: Shape) -> list[Resource]:
    asked = {"cpus": shape.millicpus, "memory": shape.memory, f"devices/{group and group.device_name}": shape.slots}
    return [(host, resource) for resource, amount in asked.items() if amount]


def find_offers(
    cluster: Cluster, shape: Shape, horizon: Horizon, reserved: Container[Resource] = ()
) -> list[list[Offer]]:
    """Every host with room for a task, sorted into sets that one gang may span."""
    spans: dict[tuple[str | None, ...], list[Offer]] = {}
    for use in eligible_hosts(cluster, shape):
        room = use.room(horizon)
        if len(room.devices) < shape.slots or not (
            horizon is Horizon.IDEAL or cluster.is_open(use.host.name, shape.time_limit)
        ):
            continue
        for group in _groups(use, shape):
            tasks = _count_tasks(group, room, shape)
            if tasks <= 0 or (
                reserved and any(used in reserved for used in resources_used(use.host.name, group, shape))
            ):
                continue
            span: tuple[str | None, ...] = (group.vendor, group.device_name) if group else ()
            if group and group.device_type == "tpu":
                span += (slice_of(group) or use.host.name,)
            spans.setdefault(span, []).append(Offer(use.host.name, group, room, tasks))
    return list(spans.values())


def fits(cluster: Cluster, shape: Shape, horizon: Horizon) -> bool:
    return _choose(find_offers(cluster, shape, horizon), shape) is not None


def place(cluster: Cluster, shape: Shape, reserved: Container[Resource] = ()) -> tuple[Allocation, ...] | None:
    """An allocation for each rank, or None if the whole gang cannot start now."""
    if shape.node_id is not None:
        lent = cluster.lendable.get(shape.node_id)
        return lent if all(cluster.is_open(each.host, shape.time_limit) for each in lent or ()) else None
    if (chosen := _choose(find_offers(cluster, shape, Horizon.NOW, reserved), shape)) is None:
        return None
    ports: Iterable[int | None] = itertools.repeat(None)
    if shape.ports:
        ports = list(itertools.islice((p for p in cluster.ports if p not in cluster.taken_ports), shape.replicas))
        if len(ports) < shape.replicas:
            return None
    seats = []
    for offer, tasks in chosen:
        free = set(offer.room.devices)
        for _ in range(tasks):
            devices = pick_devices(offer.group, free, shape.slots) if offer.group else ()
            free.difference_update(devices)
            seats.append((offer.host, devices))
    return tuple(
        Allocation(host, devices, shape.millicpus, shape.memory, port)
        for (host, devices), port in zip(seats, ports, strict=False)
    )


def _groups(use: HostUse, shape: Shape) -> Sequence[DeviceGroup | None]:
    if shape.slots:
        return eligible_groups(use, shape)
    # With no slots, a model or filter still says which kind of host is wanted.
    return [None] if not (shape.model or shape.filter) or eligible_groups(use, shape) else []


def _count_tasks(group: DeviceGroup | None, room: Room, shape: Shape) -> int:
    tasks = count_tasks(group, room.devices, shape.slots) if group else room.slotless_tasks
    if shape.millicpus:
        tasks = min(tasks, room.millicpus // shape.millicpus)
    if shape.memory:
        tasks = min(tasks, room.memory // shape.memory)
    return tasks


def _choose(spans: list[list[Offer]], shape: Shape) -> list[tuple[Offer, int]] | None:
    for anchor in shape.anchors or (None,):
        options = [option for offers in spans if (option := _fill(offers, shape.replicas, anchor))]
        if options:
            return min(options, key=lambda option: (len(option), _slack(*option[-1])))
    return None


def _fill(offers: list[Offer], tasks: int, anchor: str | None) -> list[tuple[Offer, int]]:
    """Takes the roomiest hosts until one host can hold the rest, and then the tightest such host."""
    if sum(offer.tasks for offer in offers) < tasks:
        return []
    rest = sorted(offers, key=lambda offer: (offer.host != anchor, -offer.tasks))
    if anchor is not None and rest[0].host != anchor:
        return []
    chosen = []
    for index, offer in enumerate(rest):
        if offer.tasks >= tasks:
            enough = [offer] if offer.host == anchor else [other for other in rest[index:] if other.tasks >= tasks]
            chosen.append((min(enough, key=lambda other: _slack(other, tasks)), tasks))
            break
        chosen.append((offer, offer.tasks))
        tasks -= offer.tasks
    return chosen


def _slack(offer: Offer, tasks: int) -> tuple[int, int]:
    return offer.tasks - tasks, len(offer.room.devices)
