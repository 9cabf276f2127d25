"""Queries on projects."""

from sqlalchemy import bindparam, select

from app.store.tables import projects
from app.store.transaction import Transaction

_BY_NAME = select(projects.c.name).where(projects.c.name == bindparam("name"))


def ensure(transaction: Transaction, name: str) -> None:
    """A project exists from its first use."""
    if transaction.connection.execute(_BY_NAME, {"name": name}).first() is None:
        transaction.connection.execute(projects.insert(), {"name": name, "create_time": transaction.now})
