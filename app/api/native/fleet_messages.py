"""The messages of hosts, their devices and pools. Devices are described as Nomad's device plugin describes them."""

from typing import Literal

from app.api.google.paging import Listed
from app.api.google.wire import Message, Time


class Attribute(Message):
    """One of the values is set."""

    float_val: float | None = None
    int_val: int | None = None
    string_val: str | None = None
    bool_val: bool | None = None
    unit: str | None = None


class DeviceLocality(Message):
    pci_bus_id: str


class Device(Message):
    id: str
    healthy: bool
    health_description: str
    hw_locality: DeviceLocality | None = None
    allocated_to: str | None = None
    """The job or node that holds it. Absent when it is free."""


class DeviceGroup(Message):
    vendor: str
    device_type: str
    device_name: str
    attributes: dict[str, Attribute]
    devices: list[Device]


class Host(Message):
    name: str
    pool: str
    state: Literal["READY"]
    simulated: bool
    address: str
    cpus: float
    memory: str
    device_groups: list[DeviceGroup]


class ListHostsResponse(Listed):
    hosts: list[Host]


class StatValue(Message):
    float_numerator_val: float | None = None
    float_denominator_val: float | None = None
    int_numerator_val: int | None = None
    int_denominator_val: int | None = None
    string_val: str | None = None
    bool_val: bool | None = None
    unit: str | None = None
    desc: str | None = None


class StatObject(Message):
    attributes: dict[str, StatValue]
    nested: dict[str, "StatObject"]


class DeviceStats(Message):
    summary: StatValue | None = None
    stats: StatObject
    timestamp: Time


class DeviceGroupStats(Message):
    vendor: str
    type: str
    name: str
    instance_stats: dict[str, DeviceStats]


class HostStats(Message):
    groups: list[DeviceGroupStats]


class Pool(Message):
    name: str
    default: bool
    policy: str
    simulated: bool
    hosts: int
    slots: int
    free_slots: int
    queued_jobs: int
    running_jobs: int
    max_grace_period: str


class ListPoolsResponse(Listed):
    pools: list[Pool]
