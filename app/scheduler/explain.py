"""Why a request waits or is refused, worked out on read from the rules that place it."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from app.domain.errors import counted, listed, quoted
from app.domain.hosts import Shape
from app.domain.units import approximate_size
from app.scheduler.cluster import Cluster, Horizon, HostUse
from app.scheduler.matching import eligible_groups, eligible_hosts
from app.scheduler.placement import Resource, find_offers, fits, place, resources_used
from app.scheduler.queue import Request
from app.scheduler.selection import count_tasks, takes_slots

_MOST_BLOCKERS = 10


class WaitReason(StrEnum):
    SCHEDULING = "SCHEDULING"
    RESOURCES = "RESOURCES"
    PRIORITY = "PRIORITY"
    UNAVAILABLE = "UNAVAILABLE"
    NODE_BUSY = "NODE_BUSY"
    IMPOSSIBLE = "IMPOSSIBLE"


@dataclass(frozen=True)
class Wait:
    reason: WaitReason
    message: str
    blocked_by: tuple[str, ...] = ()


def explain_wait(cluster: Cluster, shape: Shape, reserved: Mapping[Resource, Request]) -> Wait:
    """`reserved` holds what is kept for requests ahead of this one."""
    if place(cluster, shape, reserved):
        return Wait(WaitReason.SCHEDULING, "There is room for it; it starts in a moment.")
    if shape.node_id is not None:
        return Wait(WaitReason.NODE_BUSY, "Its node is starting, or is running another job.")
    if problem := why_impossible(cluster, shape):
        return Wait(WaitReason.IMPOSSIBLE, f"The inventory has changed: {problem}.")
    if not fits(cluster, shape, Horizon.JOBS_ENDED):
        message = f"It needs {_need(shape)}, but too much is held by nodes, unhealthy, drained or used from outside."
        return Wait(WaitReason.UNAVAILABLE, message, _holders(cluster, shape, only_lasting=True))
    if ahead := _reservers(cluster, shape, reserved):
        return Wait(WaitReason.PRIORITY, f"What it needs is kept for {listed(ahead)}, ahead in the queue.", ahead)
    return Wait(WaitReason.RESOURCES, describe_shortage(cluster, shape, {}), _holders(cluster, shape))


def describe_shortage(cluster: Cluster, shape: Shape, reserved: Mapping[Resource, Request]) -> str:
    free: Counter[str] = Counter()
    total: Counter[str] = Counter()
    hosts = eligible_hosts(cluster, shape)
    for use in hosts:
        for group in eligible_groups(use, shape):
            total[group.device_name] += len(group.devices)
            free[group.device_name] += sum(device.id in use.room(Horizon.NOW).devices for device in group.devices)
    rooms = [use.room(Horizon.NOW) for use in hosts]
    facts = [f"{free[name]} of {count} {name}" for name, count in total.items() if shape.slots]
    if shape.slots and len(rooms) > 1 and free.total():
        facts.append(f"at most {max(len(room.devices) for room in rooms)} on one host")
    if shape.millicpus and rooms:
        facts.append(f"at most {max(room.millicpus for room in rooms) / 1000:g} CPUs on one host")
    if shape.memory and rooms:
        facts.append(f"at most {approximate_size(max(room.memory for room in rooms))} of memory on one host")
    if not shape.slots:
        facts.append(f"room for {counted(sum(room.slotless_tasks for room in rooms), 'task')} with no slots")
    if shape.ports and (ports := len(cluster.ports) - len(cluster.taken_ports)) < shape.replicas:
        facts.append(counted(ports, "port"))
    message = f"It needs {_need(shape)}. Free in pool {shape.pool}: {listed(facts)}."
    if shape.anchors:
        message += f" Its disks are on {listed(shape.anchors)}."
    if ahead := _reservers(cluster, shape, reserved):
        message += f" What is free is kept for {listed(ahead)}, ahead in the queue."
    return message


def why_impossible(cluster: Cluster, shape: Shape) -> str | None:
    """Why the pool could not hold this shape even when idle and healthy, with the largest shape that it could."""
    if shape.ports and shape.replicas > len(cluster.ports):
        return f"each task needs a port, and the engine has only {len(cluster.ports)} to hand out"
    if fits(cluster, shape, Horizon.IDEAL):
        return None
    hosts = eligible_hosts(cluster, shape)
    where = f"hosts {listed(shape.hosts)}" if shape.hosts else f"pool {shape.pool}"
    if not hosts:
        return f"pool {shape.pool} has no such hosts"
    groups = [group for use in hosts for group in eligible_groups(use, shape)]
    if not groups and (shape.slots or shape.model or shape.filter):
        wanted = " and ".join(quoted(part) for part in (shape.model, shape.family, shape.filter) if part)
        every = [group for use in hosts for group in use.host.groups]
        names = listed(sorted({group.device_name for group in every}))
        attributes = listed(sorted({name for group in every for name in group.attributes}))
        return f"no device in {where} matches {wanted or 'it'}; devices: {names}; attributes: {attributes}"

    largest = dataclasses.replace(
        shape,
        slots=max((n for use in hosts for n in _slot_counts(use, shape)), default=0),
        millicpus=min(shape.millicpus, max(use.host.millicpus for use in hosts)),
        memory=min(shape.memory, max(use.host.memory for use in hosts)),
    )
    most = max((sum(offer.tasks for offer in span) for span in find_offers(cluster, largest, Horizon.IDEAL)), default=0)
    problem = f"{where} could not hold {_need(shape)} even when idle"
    if shape.slots and not any(takes_slots(group, shape.slots) for group in groups):
        problem += " (TPU chips go in runs of 1, 2, 4 or 8)"
    if not most:
        return f"{problem}; no one host has those devices, CPUs and memory together"
    return f"{problem}; the largest shape that fits is {_need(dataclasses.replace(largest, replicas=most))}"


def _slot_counts(use: HostUse, shape: Shape) -> Iterator[int]:
    """The numbers of slots, up to those asked for, that one task could have on the idle host."""
    for group in eligible_groups(use, shape):
        counts = range(min(shape.slots, len(group.devices)), 0, -1)
        yield next((count for count in counts if count_tasks(group, use.host.inventory, count)), 0)


def _need(shape: Shape) -> str:
    parts = [counted(shape.slots, " ".join(filter(None, (shape.model or shape.family, "slot"))))]
    if shape.millicpus:
        parts.append(f"{shape.millicpus / 1000:g} CPUs")
    if shape.memory:
        parts.append(f"{approximate_size(shape.memory)} of memory")
    return f"{counted(shape.replicas, 'task')} with {', '.join(parts)}" + (" each" if shape.replicas > 1 else "")


def _reservers(cluster: Cluster, shape: Shape, reserved: Mapping[Resource, Request]) -> tuple[str, ...]:
    """The requests whose reservations alone keep this shape from starting."""
    if not reserved or not fits(cluster, shape, Horizon.NOW):
        return ()
    offers = (offer for span in find_offers(cluster, shape, Horizon.NOW) for offer in span)
    used = (resource for offer in offers for resource in resources_used(offer.host, offer.group, shape))
    return tuple(dict.fromkeys(reserved[resource].name for resource in used if resource in reserved))[:_MOST_BLOCKERS]


def _holders(cluster: Cluster, shape: Shape, only_lasting: bool = False) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for use in eligible_hosts(cluster, shape):
        wanted = {device.id for group in eligible_groups(use, shape) for device in group.devices if shape.slots}
        for holding in use.holdings.values():
            held = holding.allocation
            competes = (
                not wanted.isdisjoint(held.device_ids)
                or (shape.millicpus and held.millicpus)
                or (shape.memory and held.memory)
                or not (shape.slots or held.device_ids)
            )
            if competes and (holding.lasting or not only_lasting):
                names[holding.holder] = None
        if len(names) >= _MOST_BLOCKERS:
            break
    return tuple(names)[:_MOST_BLOCKERS]
