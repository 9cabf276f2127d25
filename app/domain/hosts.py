"""Hosts, and what tasks ask of them and hold on them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from corral.devices import DeviceGroup


@dataclass(frozen=True)
class Host:
    name: str
    pool: str
    address: str
    machine: str
    """Hosts with the same machine see the same files. Only simulated hosts share one."""
    boot_id: str
    millicpus: int
    memory: int
    groups: Sequence[DeviceGroup]
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class Shape:
    """What a gang needs. Requests of equal shape are interchangeable to the scheduler."""

    pool: str
    replicas: int = 1
    slots: int = 1
    millicpus: int = 0
    memory: int = 0
    model: str = ""
    family: str = ""
    filter: str = ""
    hosts: tuple[str, ...] = ()
    anchors: tuple[str, ...] = ()
    """Rank 0 must run on one of these hosts; earlier ones are preferred."""
    ports: bool = False
    node_id: int | None = None
    """Borrow this node's allocations instead of taking new ones."""
    immediate: bool = False
    """Refuse the request rather than let it wait."""


@dataclass(frozen=True, slots=True)
class Allocation:
    host: str
    device_ids: tuple[str, ...] = ()
    millicpus: int = 0
    memory: int = 0
    port: int | None = None


def family_of(group: DeviceGroup) -> str:
    """The word that starts the names of this group's accelerator types."""
    named = group.attributes.get("family")
    return re.sub(r"[^a-z0-9]", "", str(named.value if named else group.device_name).lower())


def slice_of(group: DeviceGroup) -> str | None:
    named = group.attributes.get("slice")
    return str(named.value) if named else None
