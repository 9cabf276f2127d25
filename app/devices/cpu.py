"""CPU cores as slots, for machines with no accelerator."""

import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

from corral.devices import (
    Attribute,
    Device,
    DeviceGroup,
    DeviceGroupStats,
    DeviceStats,
    Reservation,
    StatObject,
    StatValue,
)


class CpuBackend:
    def __init__(self) -> None:
        facts = dict(_cpu_facts())
        self._vendor = {"GenuineIntel": "intel", "AuthenticAMD": "amd"}.get(facts.get("vendor_id", ""), "generic")
        model = facts.get("model name") or platform.machine()
        self._name = model if "cpu" in model.lower() else f"{model} CPU"
        self._ids = [f"cpu{core}" for core in sorted(os.sched_getaffinity(0))]
        self._ticks = _read_ticks()

    def fingerprint(self) -> Sequence[DeviceGroup]:
        attributes = {"family": Attribute("cpu"), "architecture": Attribute(platform.machine())}
        return [DeviceGroup(self._vendor, "cpu", self._name, [Device(each) for each in self._ids], attributes)]

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        return Reservation({"OMP_NUM_THREADS": str(len(device_ids))} if device_ids else {})

    def stats(self) -> Sequence[DeviceGroupStats]:
        """Each core's use since the last call."""
        before, self._ticks = self._ticks, _read_ticks()
        readings = dict.fromkeys(self._ids, DeviceStats(None, StatObject(), time.time()))
        for core in self._ids:
            if core in before and core in self._ticks and (total := self._ticks[core][1] - before[core][1]) > 0:
                busy = StatValue(round(100 * (self._ticks[core][0] - before[core][0]) / total, 1), unit="%")
                readings[core] = DeviceStats(busy, StatObject({"coreUtilization": busy}), time.time())
        return [DeviceGroupStats(self._vendor, "cpu", self._name, readings)]


def _cpu_facts() -> list[tuple[str, str]]:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return [(key.strip(), value.strip()) for key, _, value in lines]


def _read_ticks() -> dict[str, tuple[int, int]]:
    """Busy and total clock ticks per core."""
    ticks = {}
    for name, *columns in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name.startswith("cpu"):
            total = sum(map(int, columns[:8]))
            ticks[name] = (total - int(columns[3]) - int(columns[4]), total)
    return ticks
