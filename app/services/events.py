"""The record of what changed, who changed it and why."""

from app.domain.queries import ListQuery, Page
from app.services.access import Caller, authorize
from app.services.watches import ANY_COMMIT, Watches
from app.store import events
from app.store.database import Database
from app.store.events import Event

FIELDS = events.FIELDS


class EventService:
    def __init__(self, database: Database, watches: Watches) -> None:
        self._database = database
        self._watches = watches

    async def list(self, caller: Caller, query: ListQuery, after: int | None, timeout: float | None) -> Page[Event]:
        """With `after`, waits until there is a later event."""
        authorize(caller)

        async def read() -> Page[Event]:
            return await self._database.read(lambda connection: events.page(connection, after or 0, query))

        if after is None:
            return await read()
        return await self._watches.until(caller, ANY_COMMIT, read, lambda page: bool(page.items), timeout)
