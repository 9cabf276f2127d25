"""Queries on jobs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from app.domain.arrays import ArrayJob
from app.domain.jobs import Job, JobSpec, PluginSpec
from app.domain.names import camel_case
from app.domain.queries import Fields, FieldType, ListQuery, Page
from app.domain.readings import Usage
from app.domain.roles import RoleSpec
from app.domain.states import JobState
from app.store import arrays, attributes, discards, projects, runs
from app.store.listing import Listing, Scope, within
from app.store.rows import field_names, new_row
from app.store.tables import array_jobs, jobs, plugin_specs, tasks
from app.store.transaction import Transaction

FIELDS: Fields = {
    "id": FieldType.INTEGER,
    "displayName": FieldType.TEXT,
    "state": JobState,
    "pool": FieldType.TEXT,
    "account": FieldType.TEXT,
    "type": FieldType.TEXT,
    "priority": FieldType.INTEGER,
    "attempt": FieldType.INTEGER,
    "exitCode": FieldType.INTEGER,
    "labels": FieldType.MAP,
    "createTime": FieldType.TIME,
    "startTime": FieldType.TIME,
    "endTime": FieldType.TIME,
}
_LISTING = Listing({camel_case(column.name): column for column in jobs.c}, newest_first=True)
_OWN = [name for name in field_names(Job) if name in jobs.c]
_ALL = select(
    *(jobs.c[name] for name in _OWN),
    plugin_specs.c.type,
    plugin_specs.c.custom,
    *(array_jobs.c[name] for name in field_names(ArrayJob)),
).select_from(jobs.outerjoin(plugin_specs).outerjoin(array_jobs))
_BY_ID = _ALL.where(jobs.c.id == bindparam("id"))
_BY_REQUEST = _ALL.where(jobs.c.project == bindparam("project"), jobs.c.request_id == bindparam("request_id"))
_UNFINISHED = jobs.c.state.in_([state for state in JobState if not state.ended])
_SEALED_ENV = select(jobs.c.sealed_env).where(jobs.c.id == bindparam("id"))


def _job(row: Sequence[Any]) -> Job:
    values = runs.typed(dict(zip(_OWN, row, strict=False)))
    values["spec"]["roles"] = [RoleSpec(**role) for role in values["spec"].get("roles", ())]
    values["spec"] = JobSpec(**values["spec"])
    values["usage"] = values["usage"] and Usage(**values["usage"])
    plugin_type, custom, *array = row[len(_OWN) : len(_OWN) + 2 + len(field_names(ArrayJob))]
    return Job(**values, plugin=plugin_type and PluginSpec(plugin_type, custom), array=array[0] and ArrayJob(*array))


def find(connection: Connection, job_id: int) -> Job | None:
    row = connection.execute(_BY_ID, {"id": job_id}).first()
    return _job(row) if row else None


def find_many(connection: Connection, job_ids: Iterable[int]) -> dict[int, Job]:
    return {job.id: job for job in map(_job, connection.execute(_ALL.where(jobs.c.id.in_(list(job_ids)))))}


def find_by_request(connection: Connection, project: str, request_id: str) -> Job | None:
    row = connection.execute(_BY_REQUEST, {"project": project, "request_id": request_id}).first()
    return _job(row) if row else None


def find_by_alias(connection: Connection, project: str, alias: str) -> Job | None:
    row = connection.execute(_ALL.where(jobs.c.project == project, jobs.c.alias == alias)).first()
    return _job(row) if row else None


def uses_upload(connection: Connection, upload: str) -> bool:
    return connection.execute(select(jobs.c.id).where(jobs.c.upload == upload).limit(1)).first() is not None


def sealed_env(connection: Connection, job_id: int) -> bytes | None:
    sealed: bytes | None = connection.execute(_SEALED_ENV, {"id": job_id}).scalar()
    return sealed


def unfinished(connection: Connection) -> Iterator[Job]:
    return map(_job, connection.execute(_ALL.where(_UNFINISHED)))


def at_position(connection: Connection, pool: str, position: int) -> list[Job]:
    statement = _ALL.where(_UNFINISHED, jobs.c.pool == pool, jobs.c.position == position)
    return [_job(row) for row in connection.execute(statement)]


def unfinished_on_node(connection: Connection, node_id: int) -> list[int]:
    return list(connection.execute(select(jobs.c.id).where(jobs.c.node_id == node_id, _UNFINISHED)).scalars())


def count_unfinished(connection: Connection) -> dict[tuple[str, JobState], int]:
    """By pool and state."""
    statement = select(jobs.c.pool, jobs.c.state, func.count()).where(_UNFINISHED).group_by(jobs.c.pool, jobs.c.state)
    return {(pool, JobState(state)): count for pool, state, count in connection.execute(statement)}


def page(connection: Connection, project: Scope, query: ListQuery) -> Page[Job]:
    rows = _LISTING.page(connection, _ALL.where(*within(jobs, project)), query)
    return Page([_job(row) for row in rows.items], rows.resume)


def add(transaction: Transaction, job: Job, sealed: bytes | None, inputs: Sequence[str] = ()) -> None:
    projects.ensure(transaction, job.project)
    job.id = transaction.insert(jobs, {**{name: getattr(job, name) for name in _OWN[1:]}, "sealed_env": sealed})
    if job.plugin:
        transaction.connection.execute(plugin_specs.insert(), {"id": job.id, **new_row(job.plugin)})
    if job.array:
        job.array.id = job.id
        arrays.add(transaction, job.array, inputs)
    runs.record(transaction, job, "SUBMITTED")


def set_plugin(transaction: Transaction, job: Job, plugin: PluginSpec) -> None:
    transaction.connection.execute(plugin_specs.update().where(plugin_specs.c.id == job.id), new_row(plugin))
    job.plugin = plugin


def remove(transaction: Transaction, job: Job) -> None:
    transaction.connection.execute(tasks.delete().where(tasks.c.job_id == job.id))
    transaction.connection.execute(plugin_specs.delete().where(plugin_specs.c.id == job.id))
    arrays.remove(transaction, job.id)
    transaction.connection.execute(jobs.delete().where(jobs.c.id == job.id))
    attributes.remove_all(transaction, job.ref)
    discards.add(transaction, job.ref)
    transaction.record(job.ref, job.name, "JOB_DELETED", "REQUESTED")
