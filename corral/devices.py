"""The device seam. The messages are those of Nomad's device plugin.

A package adds a backend by naming a factory, which takes no arguments, under the entry point `corral.devices`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

Scalar = bool | int | float | str


@dataclass(frozen=True)
class Attribute:
    value: Scalar
    unit: str = ""


@dataclass(frozen=True)
class DeviceLocality:
    pci_bus_id: str


@dataclass(frozen=True)
class Device:
    id: str
    """Unique on its host, and the same after a restart."""
    healthy: bool = True
    health_description: str = ""
    hw_locality: DeviceLocality | None = None


@dataclass(frozen=True)
class DeviceGroup:
    """Interchangeable devices on one host, in the hardware's own order."""

    vendor: str
    device_type: str
    """`gpu`, `tpu`, `cpu` or a word of the backend's own."""
    device_name: str
    devices: Sequence[Device]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """`family` names accelerator types (`h100` gives `h100-2`); `slice` names a TPU host's physical slice."""
    distances: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """How far apart pairs of devices are, in either order. Placement prefers small numbers."""


@dataclass(frozen=True)
class Mount:
    task_path: str
    host_path: str
    read_only: bool = False


@dataclass(frozen=True)
class DeviceSpec:
    task_path: str
    host_path: str
    permissions: str = "rw"


@dataclass(frozen=True)
class Reservation:
    """What a task needs to use its devices. Bare processes use only `envs`."""

    envs: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    devices: Sequence[DeviceSpec] = ()
    container_envs: Mapping[str, str] = field(default_factory=dict)
    """In place of some of `envs`, where the task sees no other devices than its own."""


@dataclass(frozen=True)
class StatValue:
    value: Scalar
    denominator: int | float | None = None
    unit: str = ""
    description: str = ""


@dataclass(frozen=True)
class StatObject:
    attributes: Mapping[str, StatValue] = field(default_factory=dict)
    nested: Mapping[str, "StatObject"] = field(default_factory=dict)


@dataclass(frozen=True)
class DeviceProcess:
    pid: int
    memory: int | None = None
    """Bytes of the device's memory."""


@dataclass(frozen=True)
class DeviceStats:
    summary: StatValue | None
    stats: StatObject
    """Corral reads `utilization` (%), `memory` (MiB used, of the total), `temperature` (C) and `power` (W)."""
    timestamp: float
    """Seconds since the epoch."""
    processes: Sequence[DeviceProcess] | None = None
    """Those that use the device; None if that is unknown. One that is no task's keeps it from being handed out."""
    faults: Sequence[str] = ()
    """What programs did wrong on it since the last call. A fault of the device itself belongs in its health."""


@dataclass(frozen=True)
class DeviceGroupStats:
    vendor: str
    type: str
    name: str
    instance_stats: Mapping[str, DeviceStats]


class NoDevices(Exception):
    """Raised by `fingerprint` to say why it finds nothing."""


class DeviceBackend(Protocol):
    """The factory, `fingerprint` and `stats` are called on a thread of the backend's own, and may block."""

    def fingerprint(self) -> Sequence[DeviceGroup]:
        """Every device of this kind on the host, with its health. Called every few seconds."""

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        """How a task reaches these devices. With no ids: how to keep a task away from all of them.

        Called before each start, so it must not block.
        """

    def stats(self) -> Sequence[DeviceGroupStats]:
        """Current readings. One that the device cannot give is left out, never zero."""
