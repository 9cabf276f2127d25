"""This machine as a host, or the simulated hosts that stand in for it."""

import os
import re
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from app.devices.discovery import discover_backends
from app.devices.simulated import SimulatedBackend, Simulation
from app.domain.hosts import Host
from app.engines.local.supervisor.protocol import boot_id
from corral.devices import DeviceBackend, DeviceGroupStats

DEFAULT_POOL = "local"
_MACHINE = "local"
_ADDRESS = "127.0.0.1"
_SIMULATED_CPUS = 64
_SIMULATED_MEMORY = 256 * 2**30


@dataclass(frozen=True)
class LocalHost:
    host: Host
    backends: Sequence[tuple[DeviceBackend, frozenset[str]]]
    """Each backend with the ids of its devices."""

    def device_variables(self, device_ids: Sequence[str]) -> dict[str, str]:
        shares = [(backend, [each for each in device_ids if each in ids]) for backend, ids in self.backends]
        # A backend that gives devices overrules one that only keeps the task away from its own.
        shares.sort(key=lambda share: bool(share[1]))
        return {name: value for backend, ids in shares for name, value in backend.reserve(ids).envs.items()}

    def stats(self) -> list[DeviceGroupStats]:
        return [group for backend, _ in self.backends for group in backend.stats()]


def find_hosts(simulations: Sequence[Simulation]) -> list[LocalHost]:
    if not simulations:
        name = re.sub(r"[^a-z0-9-]", "-", socket.gethostname().split(".")[0].lower()) or "localhost"
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return [_host(name, DEFAULT_POOL, len(os.sched_getaffinity(0)), memory, discover_backends(), simulated=False)]

    hosts = []
    numbers: Counter[str] = Counter()
    for simulation in simulations:
        kind, pool = simulation.host_type.name, simulation.pool or DEFAULT_POOL
        names = [f"sim-{kind}-{numbers[kind] + index}" for index in range(simulation.hosts)]
        numbers[kind] += simulation.hosts
        for name in names:
            backend = SimulatedBackend(name, simulation.host_type, f"{names[0]}-slice")
            hosts.append(_host(name, pool, _SIMULATED_CPUS, _SIMULATED_MEMORY, [backend], simulated=True))
    return hosts


def _host(
    name: str, pool: str, cpus: int, memory: int, backends: Sequence[DeviceBackend], simulated: bool
) -> LocalHost:
    found = [(backend, backend.fingerprint()) for backend in backends]
    groups = [group for _, each in found for group in each]
    return LocalHost(
        Host(name, pool, _ADDRESS, _MACHINE, boot_id(), cpus * 1000, memory, groups, simulated),
        [(backend, frozenset(device.id for group in each for device in group.devices)) for backend, each in found],
    )
