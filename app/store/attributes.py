"""The attributes that tasks write about themselves."""

from collections import defaultdict

from sqlalchemy import Connection, select

from app.domain.names import Ref
from app.domain.tasks import Attributes
from app.store.tables import attributes
from app.store.transaction import Transaction

_c = attributes.c


def of_owner(connection: Connection, owner: Ref, rank: int | None = None) -> defaultdict[int, Attributes]:
    """By rank."""
    statement = select(_c.rank, _c.namespace, _c.key, _c.value).where(_c.owner == str(owner))
    found: defaultdict[int, Attributes] = defaultdict(dict)
    for row in connection.execute(statement if rank is None else statement.where(_c.rank == rank)):
        found[row[0]][row[1], row[2]] = row[3]
    return found


def put(transaction: Transaction, owner: Ref, rank: int, namespace: str, key: str, value: str | None) -> None:
    """None deletes."""
    identity = {"owner": str(owner), "rank": rank, "namespace": namespace, "key": key}
    transaction.connection.execute(attributes.delete().filter_by(**identity))
    if value is not None:
        transaction.connection.execute(attributes.insert(), {**identity, "value": value})


def remove_all(transaction: Transaction, owner: Ref) -> None:
    transaction.connection.execute(attributes.delete().where(_c.owner == str(owner)))
