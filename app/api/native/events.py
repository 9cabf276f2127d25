"""The route for events."""

import dataclasses
from typing import Annotated

from fastapi import Query, Response

from app.api.google.paging import Listed, Searched
from app.api.google.routing import Call, api_router
from app.api.google.wire import Message, Time
from app.domain.units import format_time
from app.domain.validation import Duration
from app.services.events import FIELDS

router = api_router("/v1/events", "Events")


class Event(Message):
    id: str
    time: Time
    actor: str
    """An account, or `corral`."""
    resource: str
    type: str
    """Such as `JOB_RUNNING` or `NODE_READY`."""
    reason: str
    message: str


class ListEventsResponse(Listed):
    events: list[Event]


@router.get("", response_model=ListEventsResponse)
async def list_events(
    call: Call,
    listing: Searched,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="An event's id. Waits for a later one.")] = None,
    timeout: Annotated[Duration | None, Query(description="For `after`; 30s by default.")] = None,
) -> Response:
    """Every state change, oldest first."""
    page = await call.unless_abandoned(call.services.events.list(call.caller, listing.query(FIELDS), after, timeout))
    return listing.reply(
        "events",
        page,
        lambda event: {**dataclasses.asdict(event), "id": str(event.id), "time": format_time(event.time)},
    )
