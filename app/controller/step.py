"""What one step of the controller works with, and its actions on tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from app.controller.memory import Memory
from app.domain.hosts import Allocation
from app.domain.jobs import EndReason, Job
from app.domain.names import Ref
from app.domain.nodes import Node
from app.domain.states import TaskState
from app.domain.tasks import Role, Task
from app.domain.units import Micros
from app.engines.interface import Engine, Launch
from app.store import tasks
from app.store.transaction import Transaction


@dataclass
class Orders:
    """For the engine, once the step's commit is on disk."""

    disks: dict[Ref, Mapping[str, Ref]] = field(default_factory=dict)
    stops: list[int] = field(default_factory=list)
    starts: list[Launch] = field(default_factory=list)
    forgets: list[int] = field(default_factory=list)
    alarms: dict[Ref, Micros] = field(default_factory=dict)
    """For the controller itself: when to look at something again."""

    def send(self, engine: Engine) -> None:
        for node, disks in self.disks.items():
            engine.attach_disks(node, disks)
        for task_id in self.stops:
            engine.stop(task_id)
        for launch in self.starts:
            engine.start(launch)
        for task_id in self.forgets:
            engine.forget(task_id)


@dataclass
class Step:
    transaction: Transaction
    memory: Memory
    due: set[Ref]
    """Jobs and nodes that must be looked at before the step ends."""
    orders: Orders = field(default_factory=Orders)
    unlaunched: dict[Ref, list[Task]] = field(default_factory=dict)
    """Tasks to be started at the end of the step, if they are still wanted then."""

    def add_tasks(self, owner: Job | Node, role: Role, allocations: Mapping[int, Allocation]) -> None:
        """`allocations` is by rank."""
        job_id, node_id = (owner.id, owner.node_id) if isinstance(owner, Job) else (None, owner.id)
        for rank, allocation in allocations.items():
            host = self.memory.host(allocation.host)
            address, boot_id = (host.address, host.boot_id) if host else ("", "")
            task = Task(0, job_id, node_id, owner.name, owner.attempt, role, rank, allocation, address, boot_id)
            if isinstance(owner, Node) and role is Role.WORKER:
                task.has_process = bool(owner.script("startup-script"))
            tasks.add(self.transaction, task)
            self.memory.add(task)
            self.launch(task)

    def launch(self, task: Task) -> None:
        self.unlaunched.setdefault(task.owner, []).append(task)

    def stop(self, victims: Sequence[Task], reason: str) -> None:
        for task in victims:
            # One whose first process has exited is already ending, and its own exit should stand.
            if task.state.wanted and (task.exit_time is None or task.role is Role.WORKER):
                tasks.save(self.transaction, task, TaskState.STOPPING, reason)
                self.orders.stops.append(task.id)

    def trouble(self, task: Task) -> tuple[EndReason, str] | None:
        """Why the task cannot stay where it is, if it cannot."""
        name, host = task.allocation.host, self.memory.host(task.allocation.host)
        if host and host.broken:
            for device_id in host.broken.keys() & task.allocation.device_ids:
                return EndReason.DEVICE_FAILED, f"Device {device_id} on host {name} failed: {host.broken[device_id]}."
        drain = self.memory.cluster.drains.get(name)
        if drain and drain.evict and drain.time <= self.transaction.now:
            return EndReason.MAINTENANCE, f"Host {name} was drained" + (f": {drain.reason}." if drain.reason else ".")
        return None

    def release(self, task: Task) -> None:
        tasks.save(self.transaction, task, task.state, "", released=True)
        self.memory.remove(task)
