"""Routes for pools."""

from fastapi import Response

from app.api.google.paging import Listed, Paged
from app.api.google.routing import Call, api_router
from app.api.google.wire import Json, Message
from app.domain.queries import page_of
from app.domain.units import format_duration
from app.services.fleet import PoolSummary

router = api_router("/v1/pools", "Pools")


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


@router.get("", response_model=ListPoolsResponse)
async def list_pools(call: Call, listing: Paged) -> Response:
    page = page_of(await call.services.fleet.pools(call.caller), listing.query(), lambda _: {})
    return listing.reply("pools", page, _pool_json)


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
