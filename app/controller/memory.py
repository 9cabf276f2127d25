"""The controller's cache of the database: the queue, and the tasks that hold something."""

from collections.abc import Mapping

from sqlalchemy import Connection

from app.domain.hosts import Host
from app.domain.jobs import Job
from app.domain.names import Ref
from app.domain.readings import Usage
from app.domain.tasks import Role, Task
from app.scheduler.cluster import Cluster, Holding
from app.scheduler.placement import Resource
from app.scheduler.queue import Queue, Request
from app.store import jobs, tasks


def job_request(job: Job) -> Request:
    return Request(job.ref, job.name, job.account, job.shape, job.priority, job.create_time)


class Memory:
    def __init__(self, ports: range) -> None:
        self.cluster = Cluster((), ports)
        self.queue = Queue()
        self.tasks: dict[int, Task] = {}
        self.reserved: Mapping[Resource, Request] = {}
        """From the last plan."""
        self.inventory: Mapping[str, Host] = {}
        """The engine's latest word, which `cluster` takes over in the next step."""
        self.usage: dict[Ref, Usage] = {}
        """What jobs have used since it was last stored."""
        self._by_owner: dict[Ref, dict[int, Task]] = {}

    def reload(self, connection: Connection) -> None:
        queue = Queue(map(job_request, jobs.queued(connection)))
        unreleased = tasks.unreleased(connection)
        self.cluster = Cluster((use.host for use in self.cluster.hosts.values()), self.cluster.ports)
        self.queue, self.tasks, self.reserved, self._by_owner = queue, {}, {}, {}
        for task in unreleased:
            self.add(task)

    def adopt_inventory(self) -> None:
        old, self.cluster = self.cluster, Cluster(self.inventory.values(), self.cluster.ports)
        self.cluster.lendable, self.cluster.drains = old.lendable, old.drains
        for task in self.tasks.values():
            self._hold(task)

    def host(self, name: str) -> Host | None:
        use = self.cluster.hosts.get(name)
        return use.host if use else None

    def tasks_of(self, owner: Ref) -> list[Task]:
        """A job's unreleased tasks, or a node's together with those of the job that borrows it."""
        return list(self._by_owner.get(owner, {}).values())

    def add(self, task: Task) -> None:
        self.tasks[task.id] = task
        for owner in task.concerns:
            self._by_owner.setdefault(owner, {})[task.id] = task
        self._hold(task)

    def remove(self, task: Task) -> None:
        del self.tasks[task.id]
        for owner in task.concerns:
            del self._by_owner[owner][task.id]
            if not self._by_owner[owner]:
                del self._by_owner[owner]
        if not task.borrows:
            self.cluster.release(task.id, task.allocation)

    def _hold(self, task: Task) -> None:
        if not task.borrows:
            self.cluster.hold(task.id, Holding(task.owner_name, task.allocation, lasting=task.role is Role.WORKER))
