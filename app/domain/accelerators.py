"""Accelerator types: names such as `v4-32` and `h100-2`, and the workers that they stand for."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from app.domain.hosts import Host, family_of, slice_of


@dataclass(frozen=True)
class TpuGeneration:
    family: str
    config_type: str
    """Its name in the Cloud TPU API's AcceleratorConfig, if it has one."""
    label: str
    units_per_chip: int
    """What the number in a type's name counts: 2 for cores, 1 for chips."""
    dimensions: int
    hbm_gib: int
    single_host_chips: tuple[int, ...]


TPU_GENERATIONS = {
    generation.family: generation
    for generation in (
        TpuGeneration("v2", "V2", "TPU v2", 2, 2, 16, (4,)),
        TpuGeneration("v3", "V3", "TPU v3", 2, 2, 32, (4,)),
        TpuGeneration("v4", "V4", "TPU v4", 2, 3, 32, (4,)),
        TpuGeneration("v5p", "V5P", "TPU v5p", 2, 3, 95, (4,)),
        TpuGeneration("v5litepod", "V5LITE_POD", "TPU v5e", 1, 2, 16, (1, 4, 8)),
        TpuGeneration("v6e", "V6E", "TPU v6e", 1, 2, 32, (1, 4, 8)),
        TpuGeneration("tpu7x", "", "TPU 7x", 2, 3, 192, (4,)),
    )
}
_CHIPS_PER_POD_WORKER = 4


@dataclass(frozen=True, order=True)
class AcceleratorType:
    family: str
    workers: int
    slots: int
    """Devices per worker."""

    @property
    def generation(self) -> TpuGeneration | None:
        return TPU_GENERATIONS.get(self.family)

    @property
    def name(self) -> str:
        return f"{self.family}-{self.workers * self.slots * (self.generation.units_per_chip if self.generation else 1)}"

    @property
    def topology(self) -> list[int]:
        """The most compact arrangement of a TPU type's chips."""
        sides, rest = [1] * (self.generation.dimensions if self.generation else 1), self.workers * self.slots
        for factor in range(2, rest + 1):
            while rest % factor == 0:
                sides[sides.index(min(sides))] *= factor
                rest //= factor
        return sorted(sides, key=lambda side: (side == 1, side))

    @property
    def config(self) -> dict[str, str] | None:
        if not (self.generation and self.generation.config_type):
            return None
        return {"type": self.generation.config_type, "topology": "x".join(map(str, self.topology))}


def type_name_for(config_type: str, topology: str) -> str:
    """The accelerator type that an AcceleratorConfig describes."""
    generation = next((each for each in TPU_GENERATIONS.values() if each.config_type == config_type), None)
    if generation is None or not config_type:
        raise ValueError("needs a type, such as V4")
    if not re.fullmatch("x".join(["[1-9][0-9]{0,3}"] * generation.dimensions), topology):
        example = "2x2x1" if generation.dimensions == 3 else "2x2"
        raise ValueError(f"needs a topology of {generation.dimensions} sides for {config_type}, such as {example}")
    return AcceleratorType(generation.family, 1, math.prod(int(side) for side in topology.split("x"))).name


def accelerator_types(hosts: Iterable[Host]) -> dict[str, AcceleratorType]:
    """Every type that these hosts could hold when idle and healthy, smallest first within a family."""
    sizes: dict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for host in hosts:
        for group in host.groups:
            together = (slice_of(group) or host.name) if group.device_type == "tpu" else None
            if count := sum(device.id not in host.excluded for device in group.devices):
                sizes[family_of(group), group.device_name, together].append(count)
    found = {each for (family, *_), host_sizes in sizes.items() for each in _types_of(family, host_sizes)}
    by_name: dict[str, AcceleratorType] = {}
    for each in sorted(found):
        by_name.setdefault(each.name, each)
    return by_name


def _types_of(family: str, host_sizes: list[int]) -> list[AcceleratorType]:
    largest = max(host_sizes)
    if (generation := TPU_GENERATIONS.get(family)) is None:
        single = [AcceleratorType(family, 1, slots) for slots in range(1, largest + 1)]
        return single + [AcceleratorType(family, count, largest) for count in range(2, host_sizes.count(largest) + 1)]
    most = sum(size // _CHIPS_PER_POD_WORKER for size in host_sizes)
    worker_counts = {2**power for power in range(most.bit_length())} | {most}
    return [AcceleratorType(family, 1, chips) for chips in generation.single_host_chips if chips <= largest] + [
        AcceleratorType(family, workers, _CHIPS_PER_POD_WORKER)
        for workers in worker_counts
        if workers * _CHIPS_PER_POD_WORKER > max(generation.single_host_chips)
    ]
