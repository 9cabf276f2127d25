"""Queries on which pools are paused."""

from sqlalchemy import Connection, select

from app.domain.names import HOSTS
from app.store.tables import paused_pools
from app.store.transaction import Transaction


def paused(connection: Connection) -> frozenset[str]:
    return frozenset(connection.execute(select(paused_pools.c.name)).scalars())


def set_paused(transaction: Transaction, pool: str, pause: bool) -> None:
    if pause != (pool in paused(transaction.connection)):
        change = paused_pools.insert().values(name=pool) if pause else paused_pools.delete().filter_by(name=pool)
        transaction.connection.execute(change)
        transaction.record(HOSTS, f"pools/{pool}", "POOL_PAUSED" if pause else "POOL_RESUMED", "REQUESTED")
