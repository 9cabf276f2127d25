"""Forgets finished jobs, operations and events after `limits.retention`. The janitor then removes the jobs' files."""

import asyncio
import logging
import time
from functools import partial

from app.domain.errors import Unavailable
from app.store import expiry
from app.store.database import RETENTION, Database

log = logging.getLogger(__name__)

_LONGEST_INTERVAL = 3600
_REST = 0.02


async def prune_for_ever(database: Database, retention: float) -> None:
    while True:
        before = round(max(time.time() - retention, 0) * 1e6)
        try:
            for kind in expiry.KINDS:
                after: int | None = 0
                while after is not None:
                    await asyncio.sleep(_REST)
                    after = await database.write(RETENTION, partial(kind.prune, before=before, after_id=after))
        except Unavailable as error:
            log.warning("Old jobs, operations and events are kept for now: %s", error)
        await asyncio.sleep(min(retention / 4, _LONGEST_INTERVAL))
