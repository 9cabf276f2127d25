"""Deletes what ended long ago, a little at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Column, select

from app.domain.units import Micros
from app.store import events, jobs, tables
from app.store.transaction import Transaction


@dataclass(frozen=True)
class Expiring:
    began: Column[int]
    ended: Column[int]
    remove: Callable[[Transaction, Sequence[int]], None]
    batch: int

    def prune(self, transaction: Transaction, before: Micros, after_id: int) -> int | None:
        """Returns the id to go on from. Ids grow with time, so it stops at a batch that is all too young."""
        key = self.began.table.c.id
        statement = select(key, self.began, self.ended).where(key > after_id).order_by(key).limit(self.batch)
        rows = transaction.connection.execute(statement).all()
        if expired := [row_id for row_id, _, ended in rows if ended is not None and ended < before]:
            self.remove(transaction, expired)
        return rows[-1][0] if any(began < before for _, began, _ in rows) else None


def _remove_jobs(transaction: Transaction, ids: Sequence[int]) -> None:
    for job in jobs.find_many(transaction.connection, ids).values():
        jobs.remove(transaction, job, "EXPIRED")


def _remove_operations(transaction: Transaction, ids: Sequence[int]) -> None:
    transaction.connection.execute(tables.operations.delete().where(tables.operations.c.id.in_(ids)))


def _remove_events(transaction: Transaction, ids: Sequence[int]) -> None:
    """The newest stays, so that `lastEventId` never goes back."""
    key, newest = tables.events.c.id, events.last_id(transaction.connection)
    transaction.connection.execute(tables.events.delete().where(key.in_(ids), key < newest))


KINDS = (
    Expiring(tables.jobs.c.create_time, tables.jobs.c.end_time, _remove_jobs, 20),
    Expiring(tables.operations.c.create_time, tables.operations.c.end_time, _remove_operations, 500),
    Expiring(tables.events.c.time, tables.events.c.time, _remove_events, 500),
)
