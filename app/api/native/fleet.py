"""Routes for hosts and pools."""

from collections.abc import Mapping

from fastapi import Response

from app.api.google.paging import Paged, Searched
from app.api.google.routing import Call, api_router
from app.api.google.wire import Json, present, reply
from app.api.native import fleet_messages as messages
from app.domain.hosts import Host
from app.domain.queries import Fields, FieldType, page_of
from app.domain.units import format_duration, format_size, format_time
from app.services.fleet import PoolSummary
from corral.devices import Attribute, DeviceGroupStats, StatObject, StatValue

router = api_router("/v1", "Hosts and pools")

_HOST_FIELDS: Fields = {"name": FieldType.TEXT, "pool": FieldType.TEXT}


@router.get("/hosts", response_model=messages.ListHostsResponse)
async def list_hosts(call: Call, listing: Searched) -> Response:
    """Every host with its devices, and who holds each."""
    fleet = call.services.fleet
    hosts, holders = fleet.hosts(call.caller), await fleet.device_holders(call.caller)
    page = page_of(hosts, listing.query(_HOST_FIELDS), lambda host: {"name": f"hosts/{host.name}", "pool": host.pool})
    return listing.reply("hosts", page, lambda host: _host_json(host, holders))


@router.get("/hosts/{host}", response_model=messages.Host)
async def get_host(call: Call, host: str) -> Response:
    fleet = call.services.fleet
    return reply(_host_json(fleet.host(call.caller, host), await fleet.device_holders(call.caller)))


@router.get("/hosts/{host}/stats", response_model=messages.HostStats)
async def get_host_stats(call: Call, host: str) -> Response:
    """Each device's readings. One that a device cannot give is absent."""
    return reply({"groups": [_group_stats_json(group) for group in await call.services.fleet.stats(call.caller, host)]})


@router.get("/pools", response_model=messages.ListPoolsResponse)
async def list_pools(call: Call, listing: Paged) -> Response:
    page = page_of(await call.services.fleet.pools(call.caller), listing.query(), lambda _: {})
    return listing.reply("pools", page, _pool_json)


def _host_json(host: Host, holders: Mapping[tuple[str, str], str]) -> Json:
    return {
        "name": f"hosts/{host.name}",
        "pool": host.pool,
        "state": "READY",
        "simulated": host.simulated,
        "address": host.address,
        "cpus": host.millicpus / 1000,
        "memory": format_size(host.memory),
        "deviceGroups": [
            {
                "vendor": group.vendor,
                "deviceType": group.device_type,
                "deviceName": group.device_name,
                "attributes": {name: _attribute_json(attribute) for name, attribute in group.attributes.items()},
                "devices": [
                    present(
                        id=device.id,
                        healthy=device.healthy,
                        healthDescription=device.health_description,
                        hwLocality=device.hw_locality and {"pciBusId": device.hw_locality.pci_bus_id},
                        allocatedTo=holders.get((host.name, device.id)),
                    )
                    for device in group.devices
                ],
            }
            for group in host.groups
        ],
    }


def _kind(value: object) -> str:
    return "string" if isinstance(value, str) else type(value).__name__


def _attribute_json(attribute: Attribute) -> Json:
    return {f"{_kind(attribute.value)}Val": attribute.value, **present(unit=attribute.unit or None)}


def _stat_json(stat: StatValue) -> Json:
    kind = "float" if isinstance(stat.denominator, float) else _kind(stat.value)
    if kind in ("string", "bool"):
        values = {f"{kind}Val": stat.value}
    else:
        values = present(**{f"{kind}NumeratorVal": stat.value, f"{kind}DenominatorVal": stat.denominator})
    return values | present(unit=stat.unit or None, desc=stat.description or None)


def _stats_json(stats: StatObject) -> Json:
    return {
        "attributes": {name: _stat_json(stat) for name, stat in stats.attributes.items()},
        "nested": {name: _stats_json(inner) for name, inner in stats.nested.items()},
    }


def _group_stats_json(group: DeviceGroupStats) -> Json:
    by_device = {
        device: present(
            summary=reading.summary and _stat_json(reading.summary),
            stats=_stats_json(reading.stats),
            timestamp=format_time(round(reading.timestamp * 1e6)),
        )
        for device, reading in group.instance_stats.items()
    }
    return {"vendor": group.vendor, "type": group.type, "name": group.name, "instanceStats": by_device}


def _pool_json(pool: PoolSummary) -> Json:
    return {
        "name": f"pools/{pool.name}",
        "default": pool.default,
        "policy": pool.settings.policy,
        "simulated": any(host.simulated for host in pool.hosts),
        "hosts": len(pool.hosts),
        "slots": pool.slots,
        "freeSlots": pool.free_slots,
        "queuedJobs": pool.queued_jobs,
        "runningJobs": pool.running_jobs,
        "maxGracePeriod": format_duration(pool.settings.max_grace_period),
    }
