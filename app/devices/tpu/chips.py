"""Finds TPU chips in sysfs, and the processes that have them open."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from app.devices.support import pci_functions, read_text

_PCI_VENDOR = "0x1ae0"
_FAMILIES = {"0x005e": "v4", "0x0063": "v5litepod", "0x0062": "v5p", "0x006f": "v6e", "0x0076": "tpu7x"}
_EARLY_DEVICE = "0x0027"
_EARLY_FAMILIES = {"0x004e": "v2", "0x004f": "v3"}
_WITHOUT_VFIO = ("v2", "v3", "v4")
_FULL_SCAN_INTERVAL = 15.0
_YOUTH = 120.0


@dataclass(frozen=True)
class Chip:
    family: str
    bus_id: str
    files: tuple[str, ...]
    """Under /dev."""

    @property
    def id(self) -> str:
        return f"tpu-{self.bus_id.partition('.')[0].replace(':', '-')}"


def find_chips(sysfs: Path) -> list[Chip]:
    """Google's network and disk controllers have the same vendor, so the device number decides."""
    functions: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in pci_functions(sysfs, _PCI_VENDOR):
        device = read_text(path / "device")
        early = _EARLY_FAMILIES.get(read_text(path / "subsystem_device")) if device == _EARLY_DEVICE else None
        if family := early or _FAMILIES.get(device):
            functions[path.name.partition(".")[0], family].append(path)
    chips = []
    for index, ((_, family), paths) in enumerate(functions.items()):
        if family in _WITHOUT_VFIO:
            files = [each.name for path in paths for each in path.glob("accel/accel*")] or [f"accel{index}"]
        else:
            groups = (path / "iommu_group" for path in paths)
            files = [f"vfio/{group.readlink().name}" for group in groups if group.is_symlink()]
        chips.append(Chip(family, paths[0].name, tuple(dict.fromkeys(files))))
    return chips


class OpenFiles:
    """Reading every process's descriptors is slow, so most looks go only to known holders and young processes."""

    def __init__(self) -> None:
        self._first_seen: dict[int, float] = {}
        self._holders: set[int] = set()
        self._next_full_scan = 0.0
        self.sees_all = True

    def holders(self, files: Collection[str], thorough: bool = False) -> dict[str, list[int]]:
        now = time.monotonic()
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        born = now if self._first_seen else now - _YOUTH
        self._first_seen = {pid: self._first_seen.get(pid, born) for pid in pids}
        if thorough or now >= self._next_full_scan:
            self._next_full_scan, self.sees_all = now + _FULL_SCAN_INTERVAL, True
        else:
            pids = [pid for pid in pids if pid in self._holders or now - self._first_seen[pid] < _YOUTH]
        found: defaultdict[str, list[int]] = defaultdict(list)
        for pid in pids:
            for file in self._open_in(pid).intersection(files):
                found[file].append(pid)
        self._holders = {pid for each in found.values() for pid in each}
        return found

    def _open_in(self, pid: int) -> set[str]:
        targets = set()
        try:
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    targets.add(os.readlink(f"/proc/{pid}/fd/{name}"))
        except PermissionError:
            self.sees_all = False
        except OSError:
            pass
        return targets
