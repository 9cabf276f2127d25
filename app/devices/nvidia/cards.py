"""What does not change about a GPU while it runs: its identity, attributes, MIG slices and links."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pynvml

from app.devices.nvidia.nvml import Unreachable, ask, memory_info
from app.devices.support import MIB, pci_address
from corral.devices import Attribute

NVLINK_DISTANCE = 1
_NEAREST_PCIE_DISTANCE = 10
_BRANDS = ("nvidia", "geforce", "tesla", "quadro")


@dataclass(frozen=True)
class Unit:
    """What a task can be given: a whole GPU or one of its MIG slices."""

    uuid: str
    name: str
    attributes: Mapping[str, Attribute]
    handle: Any


@dataclass
class Card:
    whole: Unit
    bus_id: str | None
    minor: int | None
    index: int
    slices: list[Unit] | None = None
    """None unless MIG is on."""
    trouble: str = ""
    """Why it does not answer."""
    worn_out: bool = False

    @property
    def units(self) -> list[Unit]:
        return [self.whole] if self.slices is None else self.slices


def read_card(handle: Any, uuid: str, index: int) -> Card:
    name = ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU"
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    power_limit = ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    bar1 = ask(pynvml.nvmlDeviceGetBAR1MemoryInfo, handle)
    facts = {
        "driver_version": (ask(pynvml.nvmlSystemGetDriverVersion), ""),
        "compute_capability": (capability and float("{}.{}".format(*capability)), ""),
        "power": (power_limit and power_limit // 1000, "W"),
        "bar1": (bar1 and bar1.bar1Total // MIB, "MiB"),
        "cores_clock": (ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM), "MHz"),
        "memory_clock": (ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_MEM), "MHz"),
    }
    attributes = {key: Attribute(value, unit) for key, (value, unit) in facts.items() if value}
    attributes |= {"family": Attribute(family_name(name)), "mig": Attribute(False), **_memory(handle)}
    pci = ask(pynvml.nvmlDeviceGetPciInfo, handle)
    bus_id = pci_address(pci.busId) if pci and pci.busId.count(":") == 2 else None
    return Card(Unit(uuid, name, attributes, handle), bus_id, ask(pynvml.nvmlDeviceGetMinorNumber, handle), index)


def read_slices(card: Card, handle: Any) -> list[Unit] | None:
    """Read each time, since an admin can cut a GPU anew while the server runs."""
    if not ((mode := ask(pynvml.nvmlDeviceGetMigMode, handle)) and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
        return None
    slices = []
    for slot in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        part = ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)
        if part is not None and (uuid := ask(pynvml.nvmlDeviceGetUUID, part)):
            name = ask(pynvml.nvmlDeviceGetName, part) or card.whole.name
            name = name if "MIG" in name else f"{name} MIG"
            inherited = {key: value for key, value in card.whole.attributes.items() if key not in ("memory", "bar1")}
            own = {"family": Attribute(family_name(name)), "mig": Attribute(True), **_memory(part)}
            slices.append(Unit(uuid, name, inherited | own, part))
    return slices


def distance(a: Card, b: Card) -> int | None:
    """NVLink is nearest; then come the levels of the PCIe tree."""
    handles = a.whole.handle, b.whole.handle
    # One lost GPU can break these queries for its healthy neighbours too.
    with contextlib.suppress(Unreachable):
        if ask(pynvml.nvmlDeviceGetP2PStatus, *handles, pynvml.NVML_P2P_CAPS_INDEX_NVLINK) == pynvml.NVML_P2P_STATUS_OK:
            return NVLINK_DISTANCE
        if (level := ask(pynvml.nvmlDeviceGetTopologyCommonAncestor, *handles)) is not None:
            return _NEAREST_PCIE_DISTANCE + int(level)
    return None


def family_name(name: str) -> str:
    """`NVIDIA H100 80GB HBM3` is `h100`, `GeForce RTX 4090` is `rtx4090`, and a slice adds its profile."""
    model, mig, profile = name.lower().partition("mig")
    words = [word for word in re.findall("[a-z0-9]+", model) if word not in _BRANDS]
    last = next((index for index, word in enumerate(words) if not word.isalpha()), len(words))
    return "".join(words[: last + 1]) + mig + re.sub("[^a-z0-9]", "", profile) or "gpu"


def _memory(handle: Any) -> dict[str, Attribute]:
    info = memory_info(handle)
    return {"memory": Attribute(info.total // MIB, "MiB")} if info else {}
