"""Reads and follows the output of jobs and of nodes' scripts."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from app.domain.errors import InvalidArgument, NotFound, Unavailable, quoted
from app.domain.names import NodeName, Ref
from app.domain.states import NodeState
from app.domain.tasks import STREAMS, Role, Stream, Task
from app.engines.interface import Engine, OutputWritten
from app.services.access import Caller, authorize_listing
from app.services.jobs import require_job
from app.services.nodes import authorize_node, require_node, worker_rank
from app.services.watches import Watches
from app.store import jobs, nodes, tasks
from app.store.database import Database

_CHUNK_SIZE = 2**18

Source = tuple[int, int, Stream]
"""An attempt, a rank and a stream."""


@dataclass(frozen=True)
class LogRequest:
    task: str | None = None
    attempt: int | None = None
    first_attempt: int | None = None
    """Read this attempt and every later one."""
    stream: Stream | None = None
    offset: int | None = None
    offsets: Mapping[Source, int] = field(default_factory=dict)
    follow: bool = False


@dataclass(frozen=True, slots=True)
class LogChunk:
    attempt: int
    rank: int
    stream: Stream
    offset: int
    data: bytes


@dataclass(frozen=True)
class Log:
    several_tasks: bool
    chunks: AsyncGenerator[LogChunk, None]
    """Starts with an empty chunk, so that a refusal comes before any reply is sent."""


_Look = Callable[[Connection], tuple[Sequence[Task], bool]]
"""Finds the tasks to read, and whether more output can still come."""


class LogService:
    def __init__(self, database: Database, engine: Engine, watches: Watches) -> None:
        self._database = database
        self._engine = engine
        self._watches = watches

    async def of_job(self, caller: Caller, project: str, job_id: int, request: LogRequest) -> Log:
        authorize_listing(caller, project)

        def begin(connection: Connection) -> tuple[int, int]:
            job = require_job(connection, project, job_id)
            if request.attempt is not None and request.attempt > job.attempt:
                raise NotFound(f"job {job_id} has had no attempt after {job.attempt}", field="attempt")
            if request.follow and not job.state.ended:
                return job.spec.replicas, job.attempt
            return job.spec.replicas, tasks.latest_attempt(connection, job.ref) or job.attempt

        replicas, latest = await self._database.read(begin)
        if request.task is not None and request.task not in map(str, range(replicas)):
            raise NotFound(f"job {job_id} has no task {quoted(request.task)}; use 0 to {replicas - 1}", field="task")
        first = request.attempt or request.first_attempt or latest
        # An offset means something in one attempt only.
        one_attempt = request.attempt is not None or request.offset is not None

        def look(connection: Connection) -> tuple[Sequence[Task], bool]:
            if (job := jobs.find(connection, job_id)) is None:
                return (), False
            last = first if one_attempt else job.attempt
            found = tasks.of_attempts(connection, job.ref, first, last)
            more = not job.state.ended and job.attempt == last
            return [task for task in found if request.task in (None, str(task.rank))], more

        return self._log(caller, Ref("jobs", job_id), look, request, replicas)

    async def of_node(self, caller: Caller, name: NodeName, role: Role, request: LogRequest) -> Log:
        """The last run of the startup script (role WORKER) or the shutdown script."""
        authorize_node(caller, name)
        node = await self._database.read(lambda connection: require_node(connection, name))
        rank = None if request.task is None else worker_rank(node, request.task, "worker")

        def look(connection: Connection) -> tuple[Sequence[Task], bool]:
            current = nodes.find(connection, node.id)
            attempt = tasks.latest_attempt(connection, node.ref, role)
            found = tasks.of_attempts(connection, node.ref, attempt, attempt)
            found = [task for task in found if task.role is role and rank in (None, task.rank)]
            running = any(task.has_process and task.exit_time is None and not task.state.ended for task in found)
            return found, running or (current is not None and current.state not in (NodeState.READY, NodeState.STOPPED))

        return self._log(caller, node.ref, look, request, node.workers)

    def _log(self, caller: Caller, owner: Ref, look: _Look, request: LogRequest, gang_size: int) -> Log:
        several_tasks = gang_size > 1 and request.task is None
        if request.offset and several_tasks:
            raise InvalidArgument("counts bytes in one stream of one task, so say which", field="offset")
        streams: Sequence[Stream] = [request.stream or "stdout"] if request.stream or request.offset else STREAMS
        return Log(several_tasks, self._chunks(caller, owner, look, request, streams))

    async def _chunks(
        self, caller: Caller, owner: Ref, look: _Look, request: LogRequest, streams: Sequence[Stream]
    ) -> AsyncGenerator[LogChunk, None]:
        offsets = dict(request.offsets)
        with self._watches.watch(caller, owner, OutputWritten(owner)) as changed:
            yield LogChunk(0, 0, "stdout", 0, b"")
            while True:
                changed.clear()
                # Looked up before the files are read, so that the last bytes of a task that has ended are there.
                found, more = await self._database.read(look)
                for task in found:
                    for stream in streams:
                        source = (task.attempt, task.rank, stream)
                        async for chunk in self._read(task, stream, offsets.get(source, request.offset or 0)):
                            offsets[source] = chunk.offset + len(chunk.data)
                            yield chunk
                if not (request.follow and more):
                    return
                if self._watches.closing:
                    raise Unavailable("The server is stopping.")
                await changed.wait()

    async def _read(self, task: Task, stream: Stream, offset: int) -> AsyncGenerator[LogChunk, None]:
        """Up to where the stream ended at the first read, so that a flood cannot keep other streams waiting."""
        end = None
        while end is None or offset < end:
            read = await self._engine.read_log(task.owner, task.id, stream, offset, _CHUNK_SIZE)
            if not read.data:
                return
            yield LogChunk(task.attempt, task.rank, stream, read.offset, read.data)
            offset, end = read.offset + len(read.data), end or read.size
