"""The scheduler's picture of the hosts and of what is held on them."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from app.domain.hosts import Allocation, Drain, Host
from app.domain.units import Micros

MAX_SLOTLESS_TASKS = 64


class Horizon(Enum):
    """Which obstacles to count when looking for room."""

    NOW = auto()
    JOBS_ENDED = auto()
    """Only what no job's end will clear: nodes and unhealthy devices."""
    IDEAL = auto()


@dataclass(frozen=True, slots=True)
class Holding:
    holder: str
    """A job's or node's resource name."""
    allocation: Allocation
    lasting: bool


@dataclass(frozen=True, slots=True)
class Room:
    devices: frozenset[str]
    millicpus: int
    memory: int
    slotless_tasks: int


class HostUse:
    """A host with its holdings. Never changed, so that clusters can share it."""

    def __init__(self, host: Host, holdings: Mapping[Hashable, Holding]) -> None:
        self.host = host
        self.holdings = holdings
        self._rooms: dict[Horizon, Room] = {}

    def room(self, horizon: Horizon) -> Room:
        if horizon not in self._rooms:
            self._rooms[horizon] = self._derive_room(horizon)
        return self._rooms[horizon]

    def _derive_room(self, horizon: Horizon) -> Room:
        ideal = horizon is Horizon.IDEAL
        held = [
            holding.allocation
            for holding in self.holdings.values()
            if horizon is Horizon.NOW or (holding.lasting and not ideal)
        ]
        usable = self.host.inventory if ideal else self.host.usable
        return Room(
            usable.difference(*(allocation.device_ids for allocation in held)),
            self.host.millicpus - sum(allocation.millicpus for allocation in held),
            self.host.memory - sum(allocation.memory for allocation in held),
            MAX_SLOTLESS_TASKS - sum(not allocation.device_ids for allocation in held),
        )


class Cluster:
    def __init__(self, hosts: Iterable[Host], ports: range) -> None:
        self.ports = ports
        self.hosts = {host.name: HostUse(host, {}) for host in hosts}
        self.lendable: dict[int, tuple[Allocation, ...]] = {}
        """The allocations of each node that is ready for a job, by node id."""
        self.taken_ports: set[int] = set()
        self.drains: Mapping[str, Drain] = {}
        self.now: Micros = 0
        self._pools: dict[str, list[str]] = {}
        for use in self.hosts.values():
            self._pools.setdefault(use.host.pool, []).append(use.host.name)

    def fork(self) -> "Cluster":
        """A copy to try things on."""
        copy = Cluster((), self.ports)
        copy.hosts, copy.lendable, copy.taken_ports = dict(self.hosts), dict(self.lendable), set(self.taken_ports)
        copy._pools, copy.drains, copy.now = self._pools, self.drains, self.now
        return copy

    @property
    def pools(self) -> list[str]:
        """The first is the default."""
        return list(self._pools)

    def in_pool(self, pool: str) -> list[HostUse]:
        return [self.hosts[name] for name in self._pools.get(pool, ())]

    def is_open(self, host: str, time_limit: float | None) -> bool:
        drain = self.drains.get(host)
        return drain is None or (time_limit is not None and self.now + time_limit * 1e6 <= drain.time)

    def hold(self, key: Hashable, holding: Holding) -> None:
        if holding.allocation.port is not None:
            self.taken_ports.add(holding.allocation.port)
        # A task can outlive its host's place in the inventory.
        if use := self.hosts.get(holding.allocation.host):
            self.hosts[use.host.name] = HostUse(use.host, {**use.holdings, key: holding})

    def release(self, key: Hashable, allocation: Allocation) -> None:
        if allocation.port is not None:
            self.taken_ports.discard(allocation.port)
        if use := self.hosts.get(allocation.host):
            self.hosts[use.host.name] = HostUse(use.host, {k: held for k, held in use.holdings.items() if k != key})
