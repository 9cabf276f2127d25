"""What tasks say about themselves with their own tokens, and the guest attributes that nodes show."""

import re
from collections.abc import Sequence

from sqlalchemy import Connection

from app.domain.errors import InvalidArgument, NotFound, PermissionDenied, ResourceExhausted, Unauthenticated, quoted
from app.domain.names import NodeName
from app.domain.nodes import Node
from app.domain.settings import Limits
from app.domain.tasks import Attributes, Fault, Role, Task
from app.services.access import Caller
from app.services.nodes import authorize_node, require_node, worker_rank
from app.store import attributes, jobs, tasks
from app.store.database import Database
from app.store.transaction import Transaction

OWN_NAMESPACE = "corral"
MAX_VALUE_SIZE = 256 * 1024
_PART = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


class GuestService:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits

    async def set_progress(self, caller: Caller, progress: float) -> None:
        def store(transaction: Transaction) -> None:
            task = _own_task(transaction.connection, caller)
            if task.job_id is None or (job := jobs.find(transaction.connection, task.job_id)) is None:
                raise InvalidArgument("Only a job has progress; a node's worker can write attributes.")
            jobs.update(transaction, job, progress=progress)

        await self._database.write(caller.account, store)

    async def get_attribute(self, caller: Caller, namespace: str, key: str) -> str:
        def read(connection: Connection) -> str | None:
            task = _own_task(connection, caller)
            return attributes.of_owner(connection, task.owner, task.rank)[task.rank].get((namespace, key))

        if (value := await self._database.read(read)) is None:
            raise NotFound(f"This task has no attribute {quoted(f'{namespace}/{key}')}.")
        return value

    async def set_attribute(self, caller: Caller, namespace: str, key: str, value: str | None) -> None:
        """None deletes."""

        def store(transaction: Transaction) -> None:
            task = _own_task(transaction.connection, caller)
            for field, part in (("namespace", namespace), ("key", key)):
                if not _PART.fullmatch(part):
                    raise InvalidArgument("use up to 128 letters, digits, '_', '.' and '-'", field=field)
            if namespace == OWN_NAMESPACE:
                raise PermissionDenied(f"Corral fills in {OWN_NAMESPACE!r}; use another", field="namespace")
            existing = attributes.of_owner(transaction.connection, task.owner, task.rank)[task.rank]
            if value is not None and len({*existing, (namespace, key)}) > (most := self._limits.attributes_per_task):
                raise ResourceExhausted(f"A task has at most {most} attributes (limits.attributes_per_task).")
            attributes.put(transaction, task.owner, task.rank, namespace, key, value)

        await self._database.write(caller.account, store)

    async def of_node(self, caller: Caller, name: NodeName, worker_ids: Sequence[str]) -> list[Attributes]:
        """One entry for each worker asked for. No ids, or one empty id, asks for all."""
        authorize_node(caller, name)

        def read(connection: Connection) -> list[Attributes]:
            node = require_node(connection, name)
            written = attributes.of_owner(connection, node.ref)
            latest = {
                (task.role, task.rank): task
                for task in tasks.of_attempts(connection, node.ref, node.attempt, node.attempt)
            }
            found = []
            for rank in [worker_rank(node, each, "workerIds") for each in worker_ids if each] or range(node.workers):
                own = _own_attributes(node, rank, latest.get((Role.WORKER, rank)), latest.get((Role.SHUTDOWN, rank)))
                found.append({(OWN_NAMESPACE, key): value for key, value in own.items()} | written[rank])
            return found

        return await self._database.read(read)


def _own_task(connection: Connection, caller: Caller) -> Task:
    if caller.task_id is None:
        raise PermissionDenied("/v1/self is for tasks; call it with $CORRAL_TASK_TOKEN.")
    task = tasks.find(connection, caller.task_id)
    if task is None or task.state.ended:
        raise Unauthenticated("The token's task has ended.")
    return task


def _own_attributes(node: Node, rank: int, worker: Task | None, shutdown: Task | None) -> dict[str, str]:
    found = {"worker-id": str(rank)}
    if worker and not worker.released:
        found |= {"host": worker.allocation.host, "devices": ",".join(worker.allocation.device_ids)}
    for script, task in (("startup-script", worker), ("shutdown-script", shutdown)):
        found[f"{script}-status"] = _script_status(task, bool(node.script(script)))
        if task and task.exit_code is not None:
            found[f"{script}-exit-code"] = str(task.exit_code)
    return found


def _script_status(task: Task | None, has_script: bool) -> str:
    if task is None or task.start_time is None:
        return "pending" if has_script else "none"
    if task.fault is Fault.TIME_LIMIT:
        return "timed-out"
    if task.exit_code is not None:
        return "succeeded" if task.exit_code == 0 else "failed"
    if not task.has_process:
        return "pending" if has_script else "none"
    return "interrupted" if task.state.ended else "running"
