"""Hosts, pools, and what nodes can be made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from app.controller.memory import Memory
from app.domain.accelerators import AcceleratorType, accelerator_types
from app.domain.errors import NotFound, listed, quoted, suggestion
from app.domain.hosts import Host
from app.domain.settings import PoolSettings, Settings
from app.domain.states import JobState
from app.engines.interface import Engine
from app.services.access import Caller, authorize
from app.store import jobs, tasks
from app.store.database import Database
from corral.devices import DeviceGroupStats


@dataclass(frozen=True)
class PoolSummary:
    name: str
    default: bool
    settings: PoolSettings
    hosts: Sequence[Host]
    slots: int
    free_slots: int
    queued_jobs: int
    running_jobs: int


class FleetService:
    def __init__(self, database: Database, memory: Memory, engine: Engine, settings: Settings) -> None:
        self._database = database
        self._memory = memory
        self._engine = engine
        self._settings = settings

    def pool_names(self) -> list[str]:
        return self._memory.cluster.pools

    def hosts_in(self, pool: str) -> list[Host]:
        if not (uses := self._memory.cluster.in_pool(pool)):
            raise NotFound(f"There is no location (pool) {quoted(pool)}; this server has: {listed(self.pool_names())}.")
        return [use.host for use in uses]

    def accelerator_types(self, pool: str) -> dict[str, AcceleratorType]:
        return accelerator_types(self.hosts_in(pool))

    def hosts(self, caller: Caller) -> list[Host]:
        authorize(caller)
        return [use.host for use in self._memory.cluster.hosts.values()]

    def host(self, caller: Caller, name: str) -> Host:
        authorize(caller)
        if (host := self._memory.host(name)) is None:
            raise NotFound(f"There is no host {quoted(name)}; {suggestion(name, self._memory.cluster.hosts)}")
        return host

    async def device_holders(self, caller: Caller) -> Mapping[tuple[str, str], str]:
        authorize(caller)
        return await self._database.read(tasks.device_holders)

    async def stats(self, caller: Caller, name: str) -> Sequence[DeviceGroupStats]:
        return await self._engine.stats(self.host(caller, name).name)

    async def pools(self, caller: Caller) -> list[PoolSummary]:
        holders = await self.device_holders(caller)
        counts = await self._database.read(jobs.count_unfinished)
        summaries: list[PoolSummary] = []
        for name in self.pool_names():
            hosts = self.hosts_in(name)
            devices = [(host.name, device) for host in hosts for group in host.groups for device in group.devices]
            summaries.append(
                PoolSummary(
                    name,
                    default=not summaries,
                    settings=self._settings.pool(name),
                    hosts=hosts,
                    slots=len(devices),
                    free_slots=sum(device.healthy and (host, device.id) not in holders for host, device in devices),
                    queued_jobs=counts.get((name, JobState.QUEUED), 0),
                    running_jobs=counts.get((name, JobState.RUNNING), 0) + counts.get((name, JobState.STOPPING), 0),
                )
            )
        return summaries
