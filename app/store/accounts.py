"""Queries on accounts and their tokens, and the installation's own identity."""

import uuid

from sqlalchemy import Connection, select

from app.store.tables import accounts, installation, tokens
from app.store.transaction import Transaction


def installation_id(transaction: Transaction) -> str:
    found: str | None = transaction.connection.execute(select(installation.c.id)).scalar()
    if found is None:
        transaction.connection.execute(installation.insert(), {"id": (found := uuid.uuid4().hex)})
    return found


def ensure(transaction: Transaction, name: str, *, admin: bool) -> None:
    if transaction.connection.execute(select(accounts.c.name).where(accounts.c.name == name)).first() is None:
        transaction.connection.execute(
            accounts.insert(), {"name": name, "admin": admin, "create_time": transaction.now}
        )


def set_token(transaction: Transaction, account: str, name: str, token_hash: str) -> None:
    """Replaces the account's token of that name."""
    connection = transaction.connection
    named = (tokens.c.account == account, tokens.c.name == name)
    if connection.execute(select(tokens.c.hash).where(*named)).scalar() != token_hash:
        connection.execute(tokens.delete().where(*named))
        connection.execute(
            tokens.insert(), {"hash": token_hash, "account": account, "name": name, "create_time": transaction.now}
        )


def token_owners(connection: Connection) -> dict[str, tuple[str, bool]]:
    """Each token's account and whether that is an admin, by the token's hash."""
    rows = connection.execute(select(tokens.c.hash, accounts.c.name, accounts.c.admin).join(accounts))
    return {token_hash: (name, admin) for token_hash, name, admin in rows}
