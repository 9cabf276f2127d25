"""Routes for the output of jobs and of nodes' scripts."""

import base64
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

import pydantic_core
from fastapi import Query, Response
from fastapi.responses import PlainTextResponse

from app.api.google.wire import Json
from app.api.http.routing import Call, api_router
from app.api.http.streams import MeteredStream
from app.api.native.job_fields import Attempt, Offset
from app.api.native.job_messages import SearchLogsRequest, StreamLogsRequest
from app.api.native.jobs import job_number
from app.domain.names import ANY, NodeName
from app.domain.tasks import Stream, TaskRole
from app.services.accounts.access import Caller
from app.services.files.log_position import LogChunk, Source
from app.services.files.log_search import LogSearch, Match
from app.services.files.logs import Log, LogRequest
from app.services.files.service import FileAddress
from app.services.registry import Services
from corral._internal.log_lines import LineLabeller

router = api_router("/v1/projects/{project}", "Logs")

Follow = Annotated[bool, Query(description="Keep sending until there can be no more.")]
OffsetParameter = Annotated[
    Offset | None, Query(description="Bytes from the very start of one stream (stdout by default) of one task.")
]
_NDJSON: dict[int | str, dict[str, Any]] = {200: {"content": {"text/x-ndjson": {"schema": {"type": "string"}}}}}
_MOST_HELD_BYTES = 2**18
_BYTES_PER_HELD_LINE = 200
_SECONDS_BETWEEN_REPORTS = 0.5


@router.get("/jobs/{job}/logs", response_class=PlainTextResponse)
async def get_job_logs(
    call: Call,
    project: str,
    job: str,
    task: str | None = None,
    attempt: Annotated[Attempt | None, Query()] = None,
    stream: Stream | None = None,
    offset: OffsetParameter = None,
    follow: Follow = False,
) -> Response:
    """By default both streams of every task of the latest attempt. With several tasks, lines start with `[ID] `."""
    request = LogRequest(task=task, attempt=attempt, stream=stream, offset=offset, follow=follow)
    log = await call.services.logs.of_job(call.caller, project, job_number(job), request)
    return await _reply(log, _as_text(log), "text/plain")


@router.post("/jobs/{job}:streamLogs", response_class=Response, responses=_NDJSON)
async def stream_job_logs(call: Call, project: str, job: str, body: StreamLogsRequest) -> Response:
    """For followers that must resume exactly: lines of `{"attempt","task","stream","offset","data"}`, with `data` in
    base64, and last `{"end":true}`."""
    request = LogRequest(
        task=body.task,
        attempt=body.attempt,
        first_attempt=body.first_attempt,
        stream=body.stream,
        offsets={(position.attempt, position.task, position.stream): position.offset for position in body.positions},
        tail=body.tail,
        follow=body.follow,
    )
    log = await call.services.logs.of_job(call.caller, project, job_number(job), request)
    return await _reply(log, _as_json_lines(log), "text/x-ndjson")


@router.post("/jobs/{job}:searchLogs", response_class=Response, responses=_NDJSON)
async def search_job_logs(call: Call, project: str, job: str, body: SearchLogsRequest) -> Response:
    """Twice a second, a line of `{"bytesRead","count","matches","end"}` says how far the search has come. `matches`
    has the first and the last hundred lines, each as `{"attempt","task","stream","offset","line"}`."""
    request = LogRequest(task=body.task, attempt=body.attempt, stream=body.stream, tail=body.tail)
    log = await call.services.logs.of_job(call.caller, project, job_number(job), request)
    return await _reply(log, _as_search_reports(log, LogSearch(body.texts)), "text/x-ndjson")


@router.get("/locations/{location}/nodes/{node}/logs", response_class=PlainTextResponse)
async def get_node_logs(
    call: Call,
    project: str,
    location: str,
    node: str,
    script: Literal["startup", "shutdown"] = "startup",
    worker: str | None = None,
    stream: Stream | None = None,
    offset: OffsetParameter = None,
    follow: Follow = False,
) -> Response:
    """The output of the script's last run. With several workers, lines start with `[WORKER] `."""
    request = LogRequest(task=worker, stream=stream, offset=offset, follow=follow)
    role = TaskRole.WORKER if script == "startup" else TaskRole.SHUTDOWN
    log = await call.services.logs.of_node(call.caller, NodeName(project, location, node), role, request)
    return await _reply(log, _as_text(log), "text/plain")


async def download_log(services: Services, caller: Caller, address: FileAddress) -> Response:
    """Answers a link from `:signLogLink`."""
    attempt, _, task = address.path.partition("/")
    request = LogRequest(task=task or None, attempt=int(attempt) if attempt else None)
    log = await services.logs.of_job(caller, ANY, address.job_id, request)
    response = await _reply(log, _as_text(log), "text/plain")
    response.headers["Content-Disposition"] = "attachment"
    return response


async def _reply(log: Log, content: AsyncGenerator[bytes, None], media_type: str) -> Response:
    return await MeteredStream(content, log.meter, media_type, {"X-Content-Type-Options": "nosniff"}).opened()


async def _as_text(log: Log) -> AsyncGenerator[bytes, None]:
    labeller = _BoundedLabeller()
    async with contextlib.aclosing(log.chunks):
        async for chunks in log.chunks:
            yield b"".join([labeller.feed(chunk) if log.several_tasks else chunk.data for chunk in chunks])
    yield labeller.flush()


async def _as_json_lines(log: Log) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(log.chunks):
        async for chunks in log.chunks:
            yield b"".join(map(_json_line, chunks))
    yield b'{"end":true}\n'


def _json_line(chunk: LogChunk) -> bytes:
    attempt, task, stream = chunk.source
    data = base64.b64encode(chunk.data).decode()
    line = {"attempt": attempt, "task": task, "stream": stream, "offset": chunk.offset, "data": data}
    return pydantic_core.to_json(line) + b"\n"


async def _as_search_reports(log: Log, search: LogSearch) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(log.chunks):
        # A refusal comes here, before the reply has begun.
        await anext(log.chunks)
        yield b""
        reported_at = time.monotonic()
        async for chunks in log.chunks:
            for chunk in chunks:
                search.feed(chunk)
            if time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
                yield _search_report(search, end=False)
                reported_at = time.monotonic()
    search.finish()
    yield _search_report(search, end=True)


def _search_report(search: LogSearch, end: bool) -> bytes:
    matches = [_match_json(match) for match in search.matches]
    report = {"bytesRead": search.bytes_read, "count": search.count, "matches": matches, "end": end}
    return pydantic_core.to_json(report) + b"\n"


def _match_json(match: Match) -> Json:
    attempt, task, stream = match.source
    line = match.line.decode(errors="replace")
    return {"attempt": attempt, "task": task, "stream": stream, "offset": match.offset, "line": line}


class _BoundedLabeller:
    """Labels lines, and ends the unfinished ones early when they add up to too much, as each task may leave one."""

    def __init__(self) -> None:
        self._labeller = LineLabeller()
        self._held: dict[Source, int] = {}
        """The memory that each source's unfinished line takes."""
        self._total_held = 0

    def feed(self, chunk: LogChunk) -> bytes:
        source, data = chunk.source, chunk.data
        lines = self._labeller.feed(source, source[1], data)
        held_before = self._held.pop(source, 0)
        self._total_held -= held_before
        if data.endswith(b"\n"):
            return lines
        if lines:
            held = len(data) - max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + _BYTES_PER_HELD_LINE
        else:
            held = len(data) + (held_before or _BYTES_PER_HELD_LINE)
        self._held[source] = held
        self._total_held += held
        return lines + self.flush() if self._total_held > _MOST_HELD_BYTES else lines

    def flush(self) -> bytes:
        self._held.clear()
        self._total_held = 0
        return self._labeller.flush()
