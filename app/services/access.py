"""Who is calling, and what they may do."""

import hashlib
from dataclasses import dataclass

from app.domain.errors import InvalidArgument, PermissionDenied, Unauthenticated
from app.domain.names import ANY, check_scope
from app.store import accounts, projects, tasks
from app.store.database import Database
from app.store.transaction import Transaction
from app.vault import Vault

ADMIN = "admin"


@dataclass(frozen=True, slots=True)
class Caller:
    account: str
    admin: bool = False
    task_id: int | None = None
    """Set when the token is a task's."""


def authorize(caller: Caller) -> None:
    if not caller.admin:
        raise PermissionDenied("A task's token reaches only /v1/self; use an account's token here.")


def authorize_project(caller: Caller, project: str) -> str:
    authorize(caller)
    if project == ANY:
        raise InvalidArgument("'-' works only for listing; name a project", field="project")
    return check_scope(project, "project")


def authorize_listing(caller: Caller, project: str) -> str | None:
    """The project to list, or None for all."""
    authorize(caller)
    return None if project == ANY else authorize_project(caller, project)


def _digest(token: str) -> str:
    # Tokens are long and random, so a fast hash is enough.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class AccessService:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault
        self._callers: dict[str, Caller] = {}

    async def install_admin_token(self, token: str) -> None:
        """Makes this the admin's token, in place of any earlier one."""

        def install(transaction: Transaction) -> dict[str, tuple[str, bool]]:
            accounts.ensure(transaction, ADMIN, admin=True)
            accounts.set_token(transaction, ADMIN, "data-folder", _digest(token))
            return accounts.token_owners(transaction.connection)

        owners = await self._database.write(ADMIN, install)
        self._callers = {digest: Caller(account, admin) for digest, (account, admin) in owners.items()}

    async def authenticate(self, token: str) -> Caller:
        if caller := self._callers.get(_digest(token)):
            return caller
        if (task_id := self._vault.task_of(token)) is None:
            raise Unauthenticated("The token is not valid. The admin's is in the file `token` in the data folder.")
        task = await self._database.read(lambda connection: tasks.find(connection, task_id))
        if task is None or task.state.ended:
            raise Unauthenticated("The token's task has ended.")
        return Caller(task.owner_name, task_id=task_id)

    async def service_identity(self, caller: Caller, project: str) -> str:
        """The email address of the project's own account, which is created on the first call."""
        name = f"service-{authorize_project(caller, project)}"

        def create(transaction: Transaction) -> None:
            projects.ensure(transaction, project)
            accounts.ensure(transaction, name, admin=False)

        await self._database.write(caller.account, create)
        return f"{name}@corral.internal"
