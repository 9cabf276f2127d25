"""Devices that do not exist. Tasks on them really run, on this machine's CPUs."""

import dataclasses
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from app.domain.accelerators import TPU_GENERATIONS, AcceleratorType
from app.domain.errors import InvalidArgument, quoted, suggestion
from app.domain.names import check_scope
from app.domain.tpu_variables import chip_variables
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

_GPU_MEMORY_GIB = {"a100": 40, "h100": 80}
_MOST_HOSTS = 4096
_MOST_DEVICES = 256
_SYNTAX = re.compile(r"(?:([0-9]{1,9})x)?([a-z][a-z0-9]*)-([0-9]{1,9})(?:@(.*))?")
_SINGLE_HOST_TPUS = {
    each.name: each
    for generation in TPU_GENERATIONS.values()
    for each in (AcceleratorType(generation.family, 1, chips) for chips in generation.single_host_chips)
}


@dataclass(frozen=True)
class Simulation:
    hosts: int
    host_type: AcceleratorType
    pool: str | None

    @classmethod
    def parse(cls, text: str) -> "Simulation":
        """Reads `[Nx]TYPE[@POOL]`."""

        def refusal(problem: str) -> InvalidArgument:
            return InvalidArgument(f"{quoted(text)} {problem}", field="--simulate")

        if not (match := _SYNTAX.fullmatch(text)):
            raise refusal("is not of the form [Nx]TYPE[@POOL], such as h100-8 or 4xv4-8@us-central2-b")
        hosts, family, size = int(match[1] or 1), match[2], int(match[3])
        if family in (*_GPU_MEMORY_GIB, "cpu"):
            host_type = AcceleratorType(family, 1, size)
        elif f"{family}-{size}" in _SINGLE_HOST_TPUS:
            host_type = _SINGLE_HOST_TPUS[f"{family}-{size}"]
        else:
            hint = suggestion(f"{family}-{size}", ["a100-8", "h100-8", "cpu-8", *_SINGLE_HOST_TPUS])
            raise refusal(f"is not a single host's type (write a slice as several hosts, like 4xv4-8); {hint}")
        if not (1 <= hosts <= _MOST_HOSTS and 1 <= host_type.slots <= _MOST_DEVICES):
            raise refusal(f"needs 1 to {_MOST_HOSTS} hosts of 1 to {_MOST_DEVICES} devices")
        return cls(hosts, host_type, None if match[4] is None else check_scope(match[4], "--simulate"))


class SimulatedBackend:
    def __init__(self, host: str, host_type: AcceleratorType, slice_name: str) -> None:
        self._host_type = host_type
        family = host_type.family
        attributes = {"family": Attribute(family), "simulated": Attribute(True)}
        if generation := host_type.generation:
            vendor, kind, name = "google", "tpu", generation.label
            attributes |= {"memory": Attribute(generation.hbm_gib * 1024, "MiB"), "slice": Attribute(slice_name)}
        elif family in _GPU_MEMORY_GIB:
            vendor, kind, name = "nvidia", "gpu", family.upper()
            attributes["memory"] = Attribute(_GPU_MEMORY_GIB[family] * 1024, "MiB")
        else:
            vendor, kind, name = "generic", "cpu", "CPU"
        self._ids = [f"{host}-{kind}{index}" for index in range(host_type.slots)]
        self._group = DeviceGroup(vendor, kind, f"{name} (simulated)", [Device(id) for id in self._ids], attributes)

    def fingerprint(self) -> Sequence[DeviceGroup]:
        return [self._group]

    def set_health(self, device_id: str, healthy: bool) -> None:
        changed = Device(device_id, healthy, "" if healthy else "a simulated fault")
        devices = [changed if device.id == device_id else device for device in self._group.devices]
        self._group = dataclasses.replace(self._group, devices=devices)

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        indices = [self._ids.index(each) for each in device_ids]
        envs = {"CORRAL_SIMULATED": "1", "JAX_PLATFORMS": "cpu"}
        if self._group.device_type == "gpu":
            envs["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, indices))
        elif self._group.device_type == "tpu":
            envs |= chip_variables(self._host_type, indices) if indices else {"TPU_VISIBLE_CHIPS": ""}
        return Reservation(envs)

    def stats(self) -> Sequence[DeviceGroupStats]:
        """There is nothing to measure, so no reading is made up."""
        reading = DeviceStats(StatValue("simulated"), StatObject({"simulated": StatValue(True)}), time.time())
        group = self._group
        return [DeviceGroupStats(group.vendor, group.device_type, group.device_name, dict.fromkeys(self._ids, reading))]
