"""The TPU backend."""

import importlib.util
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from app.devices.jax_child import JaxFailed, jax_variables, run_jax
from app.devices.support import MIB, BackendOptions, StateFile
from app.devices.tpu import metrics
from app.devices.tpu.chips import Chip, OpenFiles, find_chips
from app.domain.accelerators import TPU_GENERATIONS, AcceleratorType
from app.domain.tpu_variables import FIRST_METRICS_PORT, chip_variables
from corral.devices import (
    Attribute,
    Device,
    DeviceGroup,
    DeviceGroupStats,
    DeviceLocality,
    DeviceProcess,
    DeviceSpec,
    DeviceStats,
    NoDevices,
    Reservation,
    StatObject,
    StatValue,
)

_EMPTY_BUS_INTERVAL = 30.0


class TpuBackend:
    def __init__(self, options: BackendOptions) -> None:
        self._options = options
        self._chips: list[Chip] = []
        self._next_search = 0.0
        self._cache = StateFile(options.state_folder, "tpu")
        self._described: dict[str, Any] = self._cache.load()
        self._jax_problem = ""
        self._open_files = OpenFiles()
        self._clients: dict[int, metrics.MetricsClient] = {}
        self._has_grpc = importlib.util.find_spec("grpc") is not None

    @property
    def wants_inspection(self) -> bool:
        return bool(self._chips) and not self._jax_problem and self._described.get("chips") != self._identity

    @property
    def remark(self) -> str:
        remarks = [f"JAX could not describe them ({self._jax_problem})"] if self._jax_problem else []
        if self.wants_inspection:
            remarks.append("JAX will describe them once they are all free")
        if not self._has_grpc:
            remarks.append("their use cannot be read without Corral's `tpu` extra")
        return "; ".join(remarks)

    def fingerprint(self) -> Sequence[DeviceGroup]:
        present = find_chips(self._options.sysfs) if self._chips or time.monotonic() >= self._next_search else []
        # A chip that has gone keeps its place, which is what aligns the runs of the others.
        self._chips = sorted({chip.id: chip for chip in [*self._chips, *present]}.values(), key=lambda c: c.bus_id)
        if not self._chips:
            if time.monotonic() >= self._next_search:
                self._next_search = time.monotonic() + _EMPTY_BUS_INTERVAL
            raise NoDevices("the PCI bus has no TPU")
        devices = []
        for chip in self._chips:
            trouble = self._trouble(chip, len(present)) if chip in present else "it has vanished from the PCI bus"
            devices.append(Device(chip.id, not trouble, trouble, DeviceLocality(chip.bus_id)))
        return [DeviceGroup("google", "tpu", self._label, devices, self._attributes())]

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        if not device_ids:
            return Reservation({"JAX_PLATFORMS": "cpu", "TPU_VISIBLE_CHIPS": "", "TPU_SKIP_MDS_QUERY": "1"})
        ids = [chip.id for chip in self._chips]
        indices = [ids.index(each) for each in device_ids]
        files = [file for index in indices for file in self._chips[index].files]
        files += ["vfio/vfio"] if any(file.startswith("vfio/") for file in files) else []
        return Reservation(
            chip_variables(AcceleratorType(self._chips[0].family, 1, len(ids)), indices),
            devices=[DeviceSpec(f"/dev/{file}", str(self._options.devfs / file)) for file in files],
        )

    def stats(self) -> Sequence[DeviceGroupStats]:
        users = self._users()
        chips_of: defaultdict[int, list[int]] = defaultdict(list)
        for index, pids in enumerate(users):
            for pid in pids:
                chips_of[pid].append(index)
        programs = {FIRST_METRICS_PORT + indices[0]: indices for indices in chips_of.values() if self._has_grpc}
        for port in self._clients.keys() - programs.keys():
            self._clients.pop(port).close()
        measured: dict[int, dict[str, StatValue]] = {}
        for port, indices in programs.items():
            measured.update(zip(indices, self._measure(port, len(indices)), strict=True))
        found = {}
        for index, chip in enumerate(self._chips):
            values = measured.get(index, {})
            known = [DeviceProcess(pid) for pid in users[index]] if users[index] or self._open_files.sees_all else None
            found[chip.id] = DeviceStats(values.get("utilization"), StatObject(values), time.time(), known)
        return [DeviceGroupStats("google", "tpu", self._label, found)]

    def inspect(self) -> None:
        identity = self._identity
        variables = {**self.reserve([chip.id for chip in self._chips]).envs, **jax_variables("tpu")}
        try:
            self._described = {"chips": identity, "devices": run_jax(self._options.jax_python, "describe", variables)}
            self._cache.save(self._described)
        except JaxFailed as error:
            self._jax_problem = str(error)

    def forget_faults(self) -> None:
        self._jax_problem = ""
        self._chips = find_chips(self._options.sysfs) or self._chips

    @property
    def _identity(self) -> list[str]:
        return [f"{chip.family} {chip.bus_id}" for chip in self._chips]

    @property
    def _label(self) -> str:
        return TPU_GENERATIONS[self._chips[0].family].label

    def _trouble(self, chip: Chip, present: int) -> str:
        if present < len(self._chips):
            return "another chip has vanished, so the runtime would number this one wrongly"
        for path in (self._options.devfs / file for file in chip.files):
            if not os.access(path, os.R_OK | os.W_OK):
                return (
                    f"this user may not open {path}" if path.exists() else f"{path} is missing; is the driver loaded?"
                )
        return "" if chip.files else "it has no IOMMU group; is the vfio driver loaded?"

    def _attributes(self) -> dict[str, Attribute]:
        generation = TPU_GENERATIONS[self._chips[0].family]
        found = {"family": Attribute(generation.family), "memory": Attribute(generation.hbm_gib * 1024, "MiB")}
        if name := self._options.tpu_slice or os.environ.get("TPU_NAME"):
            found["slice"] = Attribute(name)
        described = self._described.get("devices") if self._described.get("chips") == self._identity else None
        if described:
            found["kind"] = Attribute(described[0]["kind"])
            if places := dict.fromkeys(",".join(map(str, each["coords"])) for each in described if each["coords"]):
                found["coordinates"] = Attribute(" ".join(places))
            if all(each["memory"] for each in described):
                usable = sum(each["memory"] for each in described) // len(self._chips)
                found["usable_memory"] = Attribute(usable // MIB, "MiB")
        return found

    def _users(self) -> list[list[int]]:
        """The pids that have each chip open."""
        devfs = self._options.devfs.resolve()
        paths = [[str(devfs / file) for file in chip.files] for chip in self._chips]
        holders = self._open_files.holders({path for each in paths for path in each}, thorough=self.wants_inspection)
        return [sorted({pid for path in each for pid in holders.get(path, ())}) for each in paths]

    def _measure(self, port: int, chips: int) -> list[dict[str, StatValue]]:
        if port not in self._clients:
            self._clients[port] = metrics.MetricsClient(port)
        client = self._clients[port]

        def per_chip(name: str) -> list[list[float]]:
            """Some generations report each core."""
            values = client.read(name)
            step, rest = divmod(len(values), chips)
            return [values[start : start + step] for start in range(0, len(values), step)] if step and not rest else []

        found: list[dict[str, StatValue]] = [{} for _ in range(chips)]
        for values, duty in zip(found, per_chip(metrics.DUTY_CYCLE), strict=False):
            values["utilization"] = StatValue(sum(duty) / len(duty), unit="%", description="TensorCore duty cycle")
        if used := per_chip(metrics.HBM_USED):
            for values, each, total in zip(found, used, per_chip(metrics.HBM_TOTAL), strict=False):
                values["memory"] = StatValue(int(sum(each)) // MIB, int(sum(total)) // MIB, "MiB", "HBM")
        return found
