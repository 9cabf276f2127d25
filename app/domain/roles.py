"""The roles of a plugin's gang, as they are stored and scheduled."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from app.domain.hosts import Shape

Size = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class RoleSpec:
    """Ranks run through the roles in order. Stored as JSON under these names."""

    name: str
    replicas: int
    slots: int
    millicpus: int
    memory: int
    deciders: int
    """How many of its first tasks decide the attempt."""
    linger: float = 0
    ports: int = 1
    image: str = ""

    @property
    def size(self) -> Size:
        return self.slots, self.millicpus, self.memory, self.ports


def seats_of(roles: Sequence[RoleSpec]) -> Iterator[tuple[RoleSpec, int]]:
    """For each rank, its role and its index in that."""
    return ((role, index) for role in roles for index in range(role.replicas))


def seat_of(roles: Sequence[RoleSpec], rank: int) -> tuple[RoleSpec, int] | None:
    for role in roles:
        if rank < role.replicas:
            return role, rank
        rank -= role.replicas
    return None


def rank_named(roles: Sequence[RoleSpec], name: str) -> int | None:
    """Of `worker-1`, or of a role's name where it has one task."""
    first = 0
    for role in roles:
        found = re.fullmatch(f"{re.escape(role.name)}-([0-9]{{1,9}})", name)
        if (found and int(found[1]) < role.replicas) or (name == role.name and role.replicas == 1):
            return first + (int(found[1]) if found else 0)
        first += role.replicas
    return None


def shapes_of(roles: Sequence[RoleSpec], whole: Shape) -> list[Shape]:
    """One for all the tasks of a size. The kind of device that the job asks for binds only those with slots."""
    counts: dict[Size, int] = {}
    for role in roles:
        counts[role.size] = counts.get(role.size, 0) + role.replicas
    any_host = dataclasses.replace(whole, model="", filter="") if any(role.slots for role in roles) else whole
    return [
        dataclasses.replace(
            whole if slots else any_host,
            replicas=count,
            slots=slots,
            millicpus=millicpus,
            memory=memory,
            ports=ports,
            joined=True,
        )
        for (slots, millicpus, memory, ports), count in counts.items()
    ]


def ranks_by_shape(roles: Sequence[RoleSpec]) -> list[int]:
    """The rank of each task, in the order of `shapes_of`."""
    ranks: dict[Size, list[int]] = {}
    for rank, (role, _) in enumerate(seats_of(roles)):
        ranks.setdefault(role.size, []).append(rank)
    return [rank for each in ranks.values() for rank in each]
