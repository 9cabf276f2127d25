"""What people do with jobs."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from sqlalchemy import Connection

from app.controller.memory import Memory, job_request
from app.controller.telemetry import Idleness, Telemetry
from app.domain.errors import AlreadyExists, FailedPrecondition, NotFound
from app.domain.hosts import Shape
from app.domain.jobs import EndReason, Job
from app.domain.names import ANY, Ref
from app.domain.queries import ListQuery, Page
from app.domain.settings import Settings
from app.domain.states import JobState
from app.domain.tasks import Attributes, Task
from app.scheduler.explain import Wait, explain_wait
from app.services.access import Caller, authorize_listing, authorize_project
from app.services.admission import Admission, Submission
from app.services.watches import Watches
from app.store import attributes, jobs, tasks
from app.store.database import Database
from app.store.transaction import Transaction
from app.vault import Vault

FIELDS = jobs.FIELDS


@dataclass(frozen=True, slots=True)
class JobView:
    job: Job
    wait: Wait | None = None
    jobs_ahead: int = 0
    idleness: Idleness | None = None


def require_job(connection: Connection, project: str, job_id: int) -> Job:
    job = jobs.find(connection, job_id)
    if job is None or project not in (job.project, ANY):
        raise NotFound(f"There is no job {job_id}" + ("." if project == ANY else f" in project {project}."))
    return job


class JobService:
    """Ids are unique across projects, so project `-` finds a job wherever it is."""

    def __init__(
        self,
        database: Database,
        memory: Memory,
        telemetry: Telemetry,
        watches: Watches,
        vault: Vault,
        settings: Settings,
    ) -> None:
        self._database = database
        self._memory = memory
        self._telemetry = telemetry
        self._watches = watches
        self._vault = vault
        self._admission = Admission(memory, settings)

    async def submit(self, caller: Caller, project: str, submission: Submission, validate_only: bool) -> JobView:
        authorize_project(caller, project)

        def store(transaction: Transaction) -> Job:
            connection = transaction.connection
            if submission.request_id and (first := jobs.find_by_request(connection, project, submission.request_id)):
                return _same_request(first, submission)
            job = self._admission.admit(connection, caller, project, submission, transaction.now)
            if not validate_only:
                jobs.add(transaction, job, self._vault.seal(submission.private))
            return job

        return self._view(await self._database.write(caller.account, store))

    async def get(self, caller: Caller, project: str, job_id: int) -> JobView:
        authorize_listing(caller, project)
        return self._view(await self._database.read(lambda connection: require_job(connection, project, job_id)))

    async def list(self, caller: Caller, project: str, query: ListQuery) -> Page[JobView]:
        scope = authorize_listing(caller, project)
        page = await self._database.read(lambda connection: jobs.page(connection, scope, query))
        return Page(self._views(page.items), page.resume)

    async def wait(self, caller: Caller, project: str, job_id: int, timeout: float | None) -> JobView:
        return await self._watches.until(
            caller,
            Ref("jobs", job_id),
            lambda: self.get(caller, project, job_id),
            lambda view: view.job.state.ended,
            timeout,
        )

    async def cancel(self, caller: Caller, project: str, job_id: int) -> JobView:
        """Does nothing to a job that has ended."""

        def cancel(transaction: Transaction, job: Job) -> None:
            jobs.interrupt(transaction, job, EndReason.CANCELLED, f"It was cancelled by {caller.account}.")

        return await self._change(caller, project, job_id, cancel)

    async def retry(self, caller: Caller, project: str, job_id: int) -> JobView:
        def retry(transaction: Transaction, job: Job) -> None:
            if job.state not in (JobState.FAILED, JobState.CANCELLED):
                raise FailedPrecondition(f"Job {job.id} is {job.state}; only a failed or cancelled job can be retried.")
            self._admission.check_can_wait(transaction.connection, job)
            again = job.attempt + 1
            jobs.move(transaction, job, JobState.QUEUED, "REQUESTED", attempt=again, retries_spent=0, requeues_spent=0)

        return await self._change(caller, project, job_id, retry)

    async def delete(self, caller: Caller, project: str, job_id: int) -> None:
        def delete(transaction: Transaction, job: Job) -> None:
            if not job.state.ended:
                raise FailedPrecondition(f"Job {job.id} is {job.state}; cancel it and let it end before deleting it.")
            jobs.remove(transaction, job)

        await self._change(caller, project, job_id, delete)

    async def tasks(
        self, caller: Caller, project: str, job_id: int, attempt: int | None, query: ListQuery
    ) -> tuple[Page[Task], Mapping[int, Attributes]]:
        """With the attributes that the job's tasks wrote, by rank."""
        authorize_listing(caller, project)

        def read(connection: Connection) -> tuple[Page[Task], Mapping[int, Attributes]]:
            job = require_job(connection, project, job_id)
            return tasks.page(connection, job.ref, attempt, query), attributes.of_owner(connection, job.ref)

        return await self._database.read(read)

    async def _change(
        self, caller: Caller, project: str, job_id: int, change: Callable[[Transaction, Job], None]
    ) -> JobView:
        authorize_listing(caller, project)

        def apply(transaction: Transaction) -> Job:
            change(transaction, job := require_job(transaction.connection, project, job_id))
            return job

        return self._view(await self._database.write(caller.account, apply))

    def _view(self, job: Job) -> JobView:
        return self._views([job])[0]

    def _views(self, found: Sequence[Job]) -> Sequence[JobView]:
        memory, views = self._memory, []
        memory.cluster.now = time.time_ns() // 1000
        reservers = {request.ref: request for request in memory.reserved.values()}.values()
        waits: dict[tuple[Shape, int], Wait] = {}
        for job in found:
            if unstored := memory.usage.get(job.ref):
                job.usage = unstored.merged(job.usage)
            if job.state is not JobState.QUEUED:
                idleness = self._telemetry.idle_holders.get(job.ref) if job.state is JobState.RUNNING else None
                views.append(JobView(job, idleness=idleness))
                continue
            request = job_request(job)
            ahead = {reserver.ref for reserver in reservers if reserver.order < request.order}
            if (key := (request.shape, len(ahead))) not in waits:
                kept = {resource: holder for resource, holder in memory.reserved.items() if holder.ref in ahead}
                waits[key] = explain_wait(memory.cluster, request.shape, kept)
            wait = waits[key]
            if job.node_id is not None:
                holders = (task.owner_name for task in memory.tasks_of(Ref("nodes", job.node_id)) if task.job_id)
                wait = dataclasses.replace(wait, blocked_by=(next(holders, job.spec.node),))
            views.append(JobView(job, wait, memory.queue.count_ahead(request)))
        return views


def _same_request(first: Job, submission: Submission) -> Job:
    """Answering a different job with the first one would lose it silently."""
    identity = attrgetter("command", "working_directory", "env", "node")
    if identity(first.spec) != identity(submission.spec):
        raise AlreadyExists(f"was already used for a different job, {first.name}; use a new one", field="requestId")
    return first
