"""Queries on jobs."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from app.domain.jobs import EndReason, Job, JobSpec
from app.domain.names import camel_case
from app.domain.queries import Fields, FieldType, ListQuery, Page
from app.domain.readings import Usage
from app.domain.states import JobState
from app.store import attributes, discards, projects
from app.store.listing import Listing, within
from app.store.rows import field_names, named_values, new_row
from app.store.tables import jobs, tasks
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
_ALL = select(*(jobs.c[name] for name in field_names(Job)))
_BY_ID = _ALL.where(jobs.c.id == bindparam("id"))
_BY_REQUEST = _ALL.where(jobs.c.project == bindparam("project"), jobs.c.request_id == bindparam("request_id"))
_SEALED_ENV = select(jobs.c.sealed_env).where(jobs.c.id == bindparam("id"))


def _job(row: Row[Any]) -> Job:
    values = named_values(row, Job)
    values["spec"] = JobSpec(**values["spec"])
    values["state"] = JobState(values["state"])
    values["end_reason"] = values["end_reason"] and EndReason(values["end_reason"])
    values["usage"] = values["usage"] and Usage(**values["usage"])
    return Job(**values)


def find(connection: Connection, job_id: int) -> Job | None:
    row = connection.execute(_BY_ID, {"id": job_id}).first()
    return _job(row) if row else None


def find_by_request(connection: Connection, project: str, request_id: str) -> Job | None:
    row = connection.execute(_BY_REQUEST, {"project": project, "request_id": request_id}).first()
    return _job(row) if row else None


def sealed_env(connection: Connection, job_id: int) -> bytes | None:
    sealed: bytes | None = connection.execute(_SEALED_ENV, {"id": job_id}).scalar()
    return sealed


def queued(connection: Connection) -> Iterator[Job]:
    return map(_job, connection.execute(_ALL.where(jobs.c.state == JobState.QUEUED)))


def unfinished_on_node(connection: Connection, node_id: int) -> list[Job]:
    return [_job(row) for row in connection.execute(_ALL.where(jobs.c.node_id == node_id, jobs.c.end_time.is_(None)))]


def count_unfinished(connection: Connection) -> dict[tuple[str, JobState], int]:
    """By pool and state."""
    unfinished = jobs.c.state.in_([state for state in JobState if not state.ended])
    statement = select(jobs.c.pool, jobs.c.state, func.count()).where(unfinished).group_by(jobs.c.pool, jobs.c.state)
    return {(pool, JobState(state)): count for pool, state, count in connection.execute(statement)}


def page(connection: Connection, project: str | None, query: ListQuery) -> Page[Job]:
    rows = _LISTING.page(connection, _ALL.where(*within(jobs, project)), query)
    return Page([_job(row) for row in rows.items], rows.resume)


def add(transaction: Transaction, job: Job, sealed: bytes | None) -> None:
    projects.ensure(transaction, job.project)
    job.id = transaction.insert(jobs, {**new_row(job), "sealed_env": sealed})
    transaction.record(job.ref, job.name, "JOB_QUEUED", "SUBMITTED")


def move(transaction: Transaction, job: Job, state: JobState, reason: str, message: str = "", **values: Any) -> None:
    if state.ended:
        values["end_time"] = transaction.now
    elif state is JobState.QUEUED:
        values.update(dict.fromkeys(("exit_code", "end_reason", "progress", "start_time", "end_time")), end_message="")
    transaction.change_state(jobs, job, state, **values)
    transaction.record(job.ref, job.name, f"JOB_{state}", reason, message)


def interrupt(transaction: Transaction, job: Job, reason: EndReason, message: str) -> None:
    """Ends a waiting job, or marks a running one to be stopped. Either way the reason replaces an earlier one."""
    values = {"end_reason": reason, "end_message": message}
    if job.state is JobState.QUEUED:
        move(transaction, job, reason.final_state, reason, message, **values)
    elif job.state is JobState.RUNNING:
        move(transaction, job, JobState.STOPPING, reason, message, **values)
    elif job.state is JobState.STOPPING and job.end_reason is not reason:
        update(transaction, job, **values)
        transaction.record(job.ref, job.name, "JOB_STOPPING", reason, message)


def update(transaction: Transaction, job: Job, **values: Any) -> None:
    transaction.update(jobs, job, **values)


def remove(transaction: Transaction, job: Job) -> None:
    transaction.connection.execute(tasks.delete().where(tasks.c.job_id == job.id))
    transaction.connection.execute(jobs.delete().where(jobs.c.id == job.id))
    attributes.remove_all(transaction, job.ref)
    discards.add(transaction, job.ref)
    transaction.record(job.ref, job.name, "JOB_DELETED", "REQUESTED")
