"""The NVIDIA backend."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Sequence

import pynvml

from app.devices.nvidia import readings
from app.devices.nvidia.cards import Card, Unit, distance, read_card, read_slices
from app.devices.nvidia.driver_files import driver_mounts
from app.devices.nvidia.faults import XidLog, address_of
from app.devices.nvidia.nvml import Unreachable, ask
from app.devices.support import BackendOptions, StateFile, pci_functions, read_text
from corral.devices import (
    Device,
    DeviceGroup,
    DeviceGroupStats,
    DeviceLocality,
    DeviceSpec,
    DeviceStats,
    NoDevices,
    Reservation,
    StatObject,
    StatValue,
)

_PCI_VENDOR = "0x10de"
_PCI_DISPLAY_CLASS = "0x03"
_SHARED_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset", "dxg")
_VANISHED = "it has vanished from the driver's list"
_WHY_NOT = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "the driver's library, libnvidia-ml.so.1, is not installed",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open /dev/nvidiactl",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the driver and its library differ in version; restart the machine",
}


class NvidiaBackend:
    def __init__(self, options: BackendOptions) -> None:
        self._options = options
        self._started = False
        self._cards: dict[str, Card] = {}
        self._xids = XidLog(StateFile(options.state_folder, "nvidia-faults"))
        self._distances: dict[tuple[str, str], int | None] = {}
        self._indices_hold = False
        """Whether CUDA is sure to number the GPUs as NVML does."""
        self._groups: dict[str, list[tuple[Card, Unit]]] = {}

    def fingerprint(self) -> Sequence[DeviceGroup]:
        count = self._count()
        self._xids.collect({address_of(card.whole.handle): uuid for uuid, card in self._cards.items()})
        answering = {uuid for index in range(count) if (uuid := self._look_at(index))}
        for uuid, card in self._cards.items():
            if uuid not in answering:
                card.trouble = card.trouble or self._why_silent(card)
        cards = sorted(self._cards.values(), key=lambda card: (card.bus_id or "", card.index))
        self._indices_hold = count == len(answering) == len(cards) and all(card.slices is None for card in cards)
        self._groups = _grouped(cards)
        if not self._groups:
            self._stop()
            why = "MIG is on and no slice has been made" if answering else f"none of its {count} GPUs answers"
            raise NoDevices(f"the driver is loaded, but {why if count else 'it lists no GPU'}")
        return [self._group(name, members) for name, members in self._groups.items()]

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        known = {unit.uuid: card for members in self._groups.values() for card, unit in members}
        cards = [known[each] for each in device_ids]
        # Some programs cannot read a UUID here, so indices are given for as long as they are safe.
        visible = [str(card.index) for card in cards] if self._indices_hold else device_ids
        envs = {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(visible),
            "NVIDIA_VISIBLE_DEVICES": ",".join(device_ids) or "void",
        }
        devfs = self._options.devfs
        names = [*dict.fromkeys(f"nvidia{card.minor}" for card in cards), *(_SHARED_FILES if cards else ())]
        if any(card.slices is not None for card in cards):
            names += sorted(str(path.relative_to(devfs)) for path in devfs.glob("nvidia-caps/*"))
        files = [DeviceSpec(f"/dev/{name}", str(devfs / name)) for name in names if (devfs / name).exists()]
        # In a container the indices count only its own GPUs.
        return Reservation(
            envs, driver_mounts() if cards else (), files, {"CUDA_VISIBLE_DEVICES": ",".join(device_ids)}
        )

    def stats(self) -> Sequence[DeviceGroupStats]:
        shared: dict[str, tuple[StatObject, list[str]]] = {}
        groups = []
        for name, members in self._groups.items():
            found = {}
            for card, unit in members:
                with contextlib.suppress(Unreachable):
                    if not card.trouble:
                        if (uuid := card.whole.uuid) not in shared:
                            shared[uuid] = readings.card_stats(card.whole), self._xids.take_program_faults(uuid)
                        found[unit.uuid] = self._stats(card, unit, *shared[uuid])
            groups.append(DeviceGroupStats("nvidia", "gpu", name, found))
        return groups

    def forget_faults(self) -> None:
        self._xids.forgive()
        self._cards = {uuid: card for uuid, card in self._cards.items() if card.trouble != _VANISHED}
        self._stop()

    def _count(self) -> int:
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
                for card in self._cards.values():
                    card.trouble = _VANISHED
            return int(pynvml.nvmlDeviceGetCount())
        except pynvml.NVMLError as error:
            self._stop()
            why = _WHY_NOT.get(error.value) or f"NVML failed with error {error.value}"
            raise NoDevices(why + self._seen_on_the_bus()) from None

    def _stop(self) -> None:
        """NVML lists only the GPUs that it saw when it started, so the next look starts it again."""
        if self._started:
            self._started = False
            self._xids.stop_listening()
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _seen_on_the_bus(self) -> str:
        functions = pci_functions(self._options.sysfs, _PCI_VENDOR)
        count = sum(read_text(path / "class").startswith(_PCI_DISPLAY_CLASS) for path in functions)
        return f"; the PCI bus has {count or 'no'} NVIDIA GPU{'s' * (count > 1)}"

    def _look_at(self, index: int) -> str | None:
        """Brings one GPU up to date and returns its UUID, if it answers."""
        try:
            handle = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
            if handle is None or not (uuid := ask(pynvml.nvmlDeviceGetUUID, handle)):
                return None
            before = self._cards.get(uuid)
            card = before if before and not before.trouble else read_card(handle, uuid, index)
            card.index, card.slices = index, read_slices(card, handle)
            # A lost GPU may still tell its UUID, which the driver has at hand.
            rows = ask(pynvml.nvmlDeviceGetRemappedRows, handle)
            ask(pynvml.nvmlDeviceGetPowerUsage, handle)
            if card is not before:
                self._xids.listen_to(handle)
                self._distances.clear()
                if before and before.trouble != _VANISHED:
                    self._xids.forgive(uuid)
            if self._xids.verdict(uuid):
                self._xids.note_energy(uuid, ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle))
        except Unreachable:
            return None
        card.worn_out = bool(rows and rows[3])
        self._cards[uuid] = card
        return str(uuid)

    def _why_silent(self, card: Card) -> str:
        try:
            for call in (pynvml.nvmlDeviceGetUUID, pynvml.nvmlDeviceGetRemappedRows, pynvml.nvmlDeviceGetPowerUsage):
                ask(call, card.whole.handle)
        except Unreachable as error:
            return str(error)
        return _VANISHED

    def _group(self, name: str, members: list[tuple[Card, Unit]]) -> DeviceGroup:
        devices = []
        for card, unit in members:
            trouble = self._xids.verdict(card.whole.uuid) or card.trouble
            trouble = trouble or ("it has run out of spare memory rows; replace it" if card.worn_out else "")
            devices.append(
                Device(unit.uuid, not trouble, trouble, DeviceLocality(card.bus_id) if card.bus_id else None)
            )
        distances = {}
        for (a, _), (b, _) in itertools.combinations(members, 2):
            if a.slices is None and not (a.trouble or b.trouble):
                if (pair := (a.whole.uuid, b.whole.uuid)) not in self._distances:
                    self._distances[pair] = distance(a, b)
                if (apart := self._distances[pair]) is not None:
                    distances[pair] = apart
        return DeviceGroup("nvidia", "gpu", name, devices, members[0][1].attributes, distances)

    def _stats(self, card: Card, unit: Unit, shared: StatObject, faults: list[str]) -> DeviceStats:
        found = {**readings.unit_stats(unit.handle), **shared.attributes}
        stats = dataclasses.replace(shared, attributes=found)
        if count := self._xids.counts[uuid := card.whole.uuid]:
            xids = StatObject({"count": StatValue(count), "latest": StatValue(self._xids.latest[uuid])})
            stats = StatObject(found, {**shared.nested, "xid": xids})
        summary = found.get("utilization") or found.get("memory")
        return DeviceStats(summary, stats, time.time(), readings.processes(unit.handle), faults)


def _grouped(cards: Sequence[Card]) -> dict[str, list[tuple[Card, Unit]]]:
    """By name. Cards that share a name but not a memory size are not interchangeable, so the size joins the name."""

    def gib(unit: Unit) -> int:
        return round(int(unit.attributes["memory"].value) / 1024) if "memory" in unit.attributes else 0

    members = [(card, unit) for card in cards for unit in card.units]
    groups: dict[str, list[tuple[Card, Unit]]] = {}
    for card, unit in members:
        alike = all(gib(other) == gib(unit) for _, other in members if other.name == unit.name)
        groups.setdefault(unit.name if alike else f"{unit.name} ({gib(unit)} GiB)", []).append((card, unit))
    return groups
