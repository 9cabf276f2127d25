"""What is measured on hosts, in the few figures that Corral itself acts on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from app.domain.units import Micros, parse_size
from corral.devices import DeviceStats, StatValue


class Reading(NamedTuple):
    """Of one device. None where the device cannot say."""

    utilization: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    power: float | None = None
    unused: bool = False
    """Known to be doing nothing, although it gives no utilization."""


class TaskReading(NamedTuple):
    cpus: float
    memory: int


@dataclass(frozen=True, slots=True)
class Sample:
    host: str
    time: Micros
    devices: Mapping[str, Reading]
    tasks: Mapping[int, TaskReading]
    memory_available: float | None = None
    """The share of the host's memory that is."""


@dataclass(slots=True)
class Usage:
    """How well a job used what it held. Stored as JSON under these names, so a new field needs a default."""

    utilization_seconds: float = 0
    """Device-seconds for which utilization is known; `utilization_sum` is weighted by them."""
    utilization_sum: float = 0
    peak_utilization: float = 0
    device_memory_seconds: float = 0
    device_memory_sum: float = 0
    peak_device_memory: int = 0
    memory_seconds: float = 0
    memory_sum: float = 0
    peak_memory: int = 0

    def add_device(self, reading: Reading, seconds: float) -> None:
        if reading.utilization is not None:
            self.utilization_seconds += seconds
            self.utilization_sum += reading.utilization * seconds
            self.peak_utilization = max(self.peak_utilization, reading.utilization)
        if reading.memory_used is not None:
            self.device_memory_seconds += seconds
            self.device_memory_sum += reading.memory_used * seconds
            self.peak_device_memory = max(self.peak_device_memory, reading.memory_used)

    def add_task(self, reading: TaskReading, seconds: float) -> None:
        self.memory_seconds += seconds
        self.memory_sum += reading.memory * seconds
        self.peak_memory = max(self.peak_memory, reading.memory)

    def merged(self, other: "Usage | None") -> "Usage":
        pairs = ((name, getattr(self, name), getattr(other, name, 0)) for name in self.__slots__)
        return Usage(**{name: max(a, b) if name.startswith("peak") else a + b for name, a, b in pairs})


def reading_of(stats: DeviceStats, device_type: str) -> Reading:
    found = stats.stats.attributes
    memory = found.get("memory")
    try:
        unit = parse_size(f"1{memory.unit}") if memory else 0
    except ValueError:
        unit = 0
    used = _number(memory) if unit else None
    return Reading(
        _number(found.get("utilization")),
        None if used is None else round(used * unit),
        round(memory.denominator * unit) if memory and unit and memory.denominator else None,
        _number(found.get("temperature")),
        _number(found.get("power")),
        # Only a running program reports a TPU's utilization, so a chip that nobody has open never has one.
        unused=device_type == "tpu" and stats.processes is not None and not stats.processes,
    )


def _number(stat: StatValue | None) -> float | None:
    return None if stat is None or isinstance(stat.value, bool | str) else stat.value
