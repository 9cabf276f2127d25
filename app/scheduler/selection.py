"""Which of a host's free devices a task gets."""

import itertools
from collections.abc import Set

from corral.devices import DeviceGroup

_FARTHEST = 1000


def takes_slots(group: DeviceGroup, slots: int) -> bool:
    """The TPU runtime accepts only a power of two of a host's chips."""
    return group.device_type != "tpu" or slots.bit_count() == 1


def count_tasks(group: DeviceGroup, free: Set[str], slots: int) -> int:
    if group.device_type == "tpu":
        return len(_aligned_runs(group, free, slots))
    return sum(device.id in free for device in group.devices) // slots


def pick_devices(group: DeviceGroup, free: Set[str], slots: int) -> tuple[str, ...]:
    ids = [device.id for device in group.devices]
    if group.device_type == "tpu":
        # Fill broken blocks first, so that whole ones remain for larger requests.
        def free_around(start: int) -> list[int]:
            sizes = (slots * 2**level for level in range(1, len(ids).bit_length()))
            return [sum(chip in free for chip in ids[start - start % size :][:size]) for size in sizes]

        first = min(_aligned_runs(group, free, slots), key=free_around)
        return tuple(ids[first : first + slots])

    candidates = [each for each in ids if each in free]
    if not group.distances or slots == 1:
        return tuple(candidates[:slots])

    def distance(a: str, b: str) -> int:
        return 0 if a == b else group.distances.get((a, b), group.distances.get((b, a), _FARTHEST))

    def neighbourhood(seed: str) -> list[str]:
        return sorted(candidates, key=lambda other: (other != seed, distance(seed, other)))[:slots]

    closest = min(
        map(neighbourhood, candidates),
        key=lambda chosen: sum(itertools.starmap(distance, itertools.combinations(chosen, 2))),
    )
    return tuple(each for each in candidates if each in closest)


def _aligned_runs(group: DeviceGroup, free: Set[str], slots: int) -> list[int]:
    if not takes_slots(group, slots):
        return []
    starts = range(0, len(group.devices) - slots + 1, slots)
    return [start for start in starts if all(chip.id in free for chip in group.devices[start : start + slots])]
