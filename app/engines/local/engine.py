"""The local engine."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from app.devices.simulated import Simulation
from app.domain.names import Ref
from app.domain.settings import Settings
from app.domain.tasks import Fault, Stream
from app.engines.interface import Census, EngineEvent, HostsChanged, Launch, LogRead, OutputWritten, TaskReport
from app.engines.local.files import TaskFiles
from app.engines.local.inventory import LocalHost, find_hosts
from app.engines.local.link import SupervisorLink
from app.engines.local.orders import start_order
from corral.devices import DeviceGroupStats

log = logging.getLogger(__name__)


class LocalEngine:
    def __init__(self, data_folder: Path, simulations: Sequence[Simulation], settings: Settings) -> None:
        self._simulations = simulations
        self._settings = settings
        self._files = TaskFiles(data_folder)
        self._link = SupervisorLink(data_folder / "supervisor", self._on_message)
        self._hosts: dict[str, LocalHost] = {}
        self._listeners: list[Callable[[EngineEvent], None]] = []

    def subscribe(self, listener: Callable[[EngineEvent], None]) -> None:
        self._listeners.append(listener)

    async def open(self) -> None:
        self._hosts = {local.host.name: local for local in find_hosts(self._simulations)}
        self._emit(HostsChanged([local.host for local in self._hosts.values()]))
        await self._link.open()

    async def close(self) -> None:
        await self._link.close()

    def request_census(self) -> None:
        self._link.send({"op": "census"})

    def start(self, launch: Launch) -> None:
        try:
            variables = self._hosts[launch.allocation.host].device_variables(launch.allocation.device_ids)
        except Exception as error:
            now = time.time_ns() // 1000
            message = f"its devices on host {launch.allocation.host} could not be reserved: {error!r}"
            self._emit(
                TaskReport(launch.task_id, exit_time=now, end_time=now, fault=Fault.START_FAILED, message=message)
            )
            return
        self._link.send({"op": "start", **start_order(launch, variables, self._files, self._settings)})

    def stop(self, task_id: int) -> None:
        self._link.send({"op": "stop", "id": task_id})

    def forget(self, task_id: int) -> None:
        self._link.send({"op": "forget", "id": task_id})

    def attach_disks(self, node: Ref, disks: Mapping[str, Ref]) -> None:
        try:
            self._files.link_disks(node, disks)
        except OSError as error:
            log.error("Cannot attach the disks of %s: %s", node, error)

    async def read_log(self, owner: Ref, task_id: int, stream: Stream, offset: int, limit: int) -> LogRead:
        return self._files.read_log(owner, task_id, stream, offset, limit)

    async def remove_files(self, owner: Ref) -> None:
        await asyncio.to_thread(self._files.remove, owner)

    async def stats(self, host: str) -> Sequence[DeviceGroupStats]:
        return await asyncio.to_thread(self._hosts[host].stats)

    def _on_message(self, message: dict[str, Any]) -> None:
        match message["op"]:
            case "status":
                self._emit(_report(message))
            case "census":
                self._emit(Census([_report(status) for status in message["tasks"]]))
            case "output":
                for kind, number in (owner.split("/") for owner in message["owners"]):
                    self._emit(OutputWritten(Ref(kind, int(number))))

    def _emit(self, event: EngineEvent) -> None:
        for listener in self._listeners:
            listener(event)


def _report(status: dict[str, Any]) -> TaskReport:
    return TaskReport(
        status["id"],
        status.get("start_time"),
        status.get("exit_code"),
        status.get("exit_time"),
        status.get("end_time"),
        Fault(status["fault"]) if "fault" in status else None,
        status.get("message", ""),
    )
