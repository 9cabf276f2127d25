"""A machine's devices: what all its backends find, and what they once found and now do not."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.devices.checks import Nonsense, checked_groups, checked_reservation
from app.devices.cpu import CpuBackend
from app.devices.discovery import Factory
from app.devices.support import Inspectable, StateFile, pci_address
from app.devices.watcher import Findings, Watcher
from app.domain.errors import listed
from app.domain.hosts import BackendState, BackendStatus
from corral.devices import Attribute, Device, DeviceGroup, DeviceGroupStats, DeviceLocality, Reservation


@dataclass(frozen=True)
class Survey:
    groups: Sequence[DeviceGroup]
    excluded: frozenset[str]
    unconfirmed: frozenset[str]
    backends: Sequence[BackendStatus]


class Machine:
    def __init__(
        self, factories: Mapping[str, Factory], exclude: Sequence[str], timeout: float, file: StateFile
    ) -> None:
        self._accelerators = [Watcher(name, factory, timeout) for name, factory in factories.items()]
        self._cpu = Watcher("cpu", CpuBackend, timeout)
        self._exclude = exclude
        self._file = file
        self._stored = file.load()
        # Kept across restarts: were a late driver's GPUs forgotten, the jobs that wait for them would run on CPU slots.
        self._known = {name: _decode(self._stored.get(name)) for name in factories}
        self._owners: dict[str, Watcher] = {}

    @property
    def watchers(self) -> list[Watcher]:
        return [*self._accelerators, self._cpu]

    @property
    def watchers_worth_asking(self) -> list[Watcher]:
        return self.watchers if self._cpu in self.in_use else self._accelerators

    @property
    def in_use(self) -> list[Watcher]:
        """Those whose devices were in the last survey."""
        return list(dict.fromkeys(self._owners.values()))

    @property
    def remembers_devices(self) -> bool:
        return any(self._known.values())

    def devices_of(self, watcher: Watcher) -> set[str]:
        return {device_id for device_id, owner in self._owners.items() if owner is watcher}

    def forget_missing(self) -> None:
        self._known = {name: [] for name in self._known}

    def survey(self) -> Survey:
        """From each backend's latest findings, without waiting for any."""
        groups: list[DeviceGroup] = []
        unconfirmed: set[str] = set()
        backends = []
        owners: dict[str, Watcher] = {}
        for watcher in self._accelerators:
            found = watcher.findings
            if taken := sorted(_ids(found.groups) & owners.keys()):
                found = Findings(BackendState.FAILED, f"another backend already has the device id {taken[0]!r}")
            known = self._known[watcher.name] = _with_missing(found, self._known[watcher.name])
            unconfirmed |= _ids(known) - _ids(found.groups)
            owners |= dict.fromkeys(_ids(known), watcher)
            groups += known
            backends.append(_status(watcher, found))
        if (stored := {name: _encode(each) for name, each in self._known.items() if each}) != self._stored:
            self._file.save(stored)
            self._stored = stored
        if not owners.keys() - self._excluded(groups):
            found = self._cpu.findings
            why = "every accelerator is excluded" if groups else "no accelerator was found"
            backends.append(
                _status(self._cpu, Findings(found.state, found.message or f"used since {why}", found.groups))
            )
            owners |= dict.fromkeys(_ids(found.groups), self._cpu)
            groups += found.groups
        if unmatched := [entry for entry in self._exclude if not any(_named(entry, d) for d in _devices(groups))]:
            problem = f"devices.exclude names {listed(unmatched)}, which no device has as its id or PCI address"
            backends.append(BackendStatus("configuration", BackendState.FAILED, problem))
        self._owners = owners
        return Survey(groups, self._excluded(groups), frozenset(unconfirmed), backends)

    def stats(self) -> list[DeviceGroupStats]:
        """The latest readings. A backend is believed only about its own devices."""
        return [
            dataclasses.replace(
                group, instance_stats={k: v for k, v in group.instance_stats.items() if self._owners.get(k) is watcher}
            )
            for watcher in self.in_use
            if watcher.findings.groups
            for group in watcher.stats
        ]

    def reserve(self, device_ids: Sequence[str]) -> Reservation:
        """Raises whatever the backend of these devices raises. Another backend's trouble is not this task's."""
        owner = self._owners[device_ids[0]] if device_ids else None
        envs: dict[str, str] = {}
        for watcher in self.in_use:
            if watcher is not owner and watcher.backend is not None:
                with contextlib.suppress(Exception):
                    envs |= checked_reservation(watcher.backend.reserve([])).envs
        if owner is None:
            return Reservation(envs)
        if owner.backend is None:
            raise Nonsense(owner.findings.message)
        own = checked_reservation(owner.backend.reserve(list(device_ids)))
        if owner is not self._cpu:
            # It would keep JAX from the task's own accelerator too.
            envs.pop("JAX_PLATFORMS", None)
        return dataclasses.replace(own, envs=envs | dict(own.envs))

    def _excluded(self, groups: Sequence[DeviceGroup]) -> frozenset[str]:
        return frozenset(d.id for d in _devices(groups) if any(_named(entry, d) for entry in self._exclude))


def _devices(groups: Sequence[DeviceGroup]) -> Iterator[Device]:
    return (device for group in groups for device in group.devices)


def _ids(groups: Sequence[DeviceGroup]) -> set[str]:
    return {device.id for device in _devices(groups)}


def _named(entry: str, device: Device) -> bool:
    with contextlib.suppress(ValueError):
        if device.hw_locality and pci_address(entry.strip()) == pci_address(device.hw_locality.pci_bus_id):
            return True
    return entry.strip().lower() == device.id.lower()


def _status(watcher: Watcher, found: Findings) -> BackendStatus:
    parts = [", ".join(f"{len(group.devices)} x {group.device_name}" for group in found.groups), found.message]
    if found.groups and isinstance(watcher.backend, Inspectable):
        parts.append(watcher.backend.remark)
    return BackendStatus(watcher.name, found.state, "; ".join(filter(None, parts)))


def _with_missing(found: Findings, known: Sequence[DeviceGroup]) -> list[DeviceGroup]:
    """Adds the devices that are no longer reported, unless others have taken their place on the bus."""
    ids, places = _ids(found.groups), {device.hw_locality for device in _devices(found.groups)} - {None}
    why = f"no longer reported: {found.message}" if not found.groups else "no longer reported by its driver"
    groups = {group.device_name: group for group in found.groups}
    for old in known:
        missing = [d for d in old.devices if d.id not in ids and d.hw_locality not in places]
        if missing:
            current = groups.get(old.device_name)
            devices = [
                *(current.devices if current else ()),
                *(Device(d.id, False, why, d.hw_locality) for d in missing),
            ]
            order = {device.id: index for index, device in enumerate(old.devices)}
            devices.sort(key=lambda device: order.get(device.id, len(order)))
            groups[old.device_name] = dataclasses.replace(current or old, devices=devices)
    return list(groups.values())


def _encode(groups: Sequence[DeviceGroup]) -> list[dict[str, Any]]:
    return [
        {
            "names": [group.vendor, group.device_type, group.device_name],
            "devices": [[device.id, device.hw_locality and device.hw_locality.pci_bus_id] for device in group.devices],
            "attributes": {name: [each.value, each.unit] for name, each in group.attributes.items()},
        }
        for group in groups
    ]


def _decode(stored: Any) -> list[DeviceGroup]:
    def group(names: Any, devices: Any, attributes: Any) -> DeviceGroup:
        vendor, device_type, name = names
        members = [Device(each, hw_locality=DeviceLocality(bus) if bus else None) for each, bus in devices]
        return DeviceGroup(vendor, device_type, name, members, {k: Attribute(*v) for k, v in attributes.items()})

    try:
        return checked_groups([group(**each) for each in stored])
    except (Nonsense, TypeError, ValueError, AttributeError):
        return []
