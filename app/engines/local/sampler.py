"""Puts the devices' readings together with the tasks'."""

import asyncio
import dataclasses
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from app.domain.hosts import Host
from app.domain.readings import Sample, TaskReading, reading_of
from app.engines.local.processes import TaskMeter, available_memory_share
from app.engines.local.real_host import RealHost
from app.engines.local.running import RunningTasks
from app.engines.local.simulated_hosts import SimulatedHosts
from corral.devices import DeviceGroupStats, DeviceStats, StatObject, StatValue


class Sampler:
    def __init__(self, inventory: RealHost | SimulatedHosts, running: RunningTasks) -> None:
        self._inventory = inventory
        self._running = running
        self._meter = TaskMeter()
        self._busy: dict[tuple[str, str], float | None] = {}
        """For each held device, the share of a core that its tasks use; None until they have been measured twice."""

    async def sample(self) -> list[Sample]:
        tasks = dict(self._running.by_id)
        trees = {task_id: task.tree for task_id, task in tasks.items() if task.tree}
        measured = await asyncio.to_thread(self._meter.measure, trees) if trees else {}
        # A host whose last task has ended is read once more, so that its history ends at rest.
        active = {host for host, _ in self._busy} | {task.host for task in tasks.values()}
        by_host: dict[str, dict[int, TaskReading]] = {}
        cores: defaultdict[tuple[str, str], float] = defaultdict(float)
        unknown = set()
        for task_id, task in tasks.items():
            if reading := measured.get(task_id):
                by_host.setdefault(task.host, {})[task_id] = reading
            for device in task.devices:
                cores[task.host, device] += reading.cpus / len(task.devices) if reading else 0
                if task.tree and not reading:
                    unknown.add((task.host, device))
        self._busy = {key: None if key in unknown else value for key, value in cores.items()}
        now, memory = time.time_ns() // 1000, available_memory_share()
        hosts = (host for host in self._inventory.hosts.values() if not host.simulated or host.name in active)
        return [self._sample(host, now, by_host.get(host.name, {}), memory) for host in hosts]

    def stats(self, host: Host) -> Sequence[DeviceGroupStats]:
        """Tasks are not pinned to cores, so a CPU slot or a simulated device is as busy as the task that holds it."""
        return [
            dataclasses.replace(
                group,
                instance_stats={
                    device: _with_utilization(stats, self._busy.get((host.name, device), 0), host.simulated)
                    for device, stats in group.instance_stats.items()
                },
            )
            if host.simulated or group.type == "cpu"
            else group
            for group in self._inventory.stats(host.name)
        ]

    def _sample(self, host: Host, now: int, tasks: Mapping[int, TaskReading], memory: float | None) -> Sample:
        devices = {
            device: reading_of(stats, group.type)
            for group in self.stats(host)
            for device, stats in group.instance_stats.items()
        }
        return Sample(host.name, now, devices, tasks, memory)


def _with_utilization(stats: DeviceStats, cores: float | None, simulated: bool) -> DeviceStats:
    if cores is None:
        return stats
    description = "CPU time of the task that holds it" + " (simulated)" * simulated
    busy = StatValue(round(100.0 * min(1, cores), 1), unit="%", description=description)
    found = StatObject({**stats.stats.attributes, "utilization": busy}, stats.stats.nested)
    return dataclasses.replace(stats, summary=busy, stats=found)
