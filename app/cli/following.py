"""Follows a job's output and waits for its end, across restarts of the server."""

import base64
import json
import sys
import time

from app.cli.client import Client, Json, ServerAway, path
from app.cli.output import note
from app.domain.log_lines import LineLabeller
from app.domain.units import format_duration

ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")
TIMED_OUT = 124
_CANCELLED = 130
_ONE_WAIT = 60.0


def job_route(job: Json) -> str:
    return f"/v1/{job['name']}"


def job_path(job_id: str) -> str:
    """For an id or a name that a person typed."""
    return path("v1", "projects", "-", "jobs", job_id.rpartition("/")[2] or "?")


class LogPrinter:
    """Copies each stream to the same one here. After an interruption, `run` goes on from the next byte."""

    def __init__(self, client: Client, job: Json, request: Json) -> None:
        self._client = client
        self._route = job_route(job) + ":streamLogs"
        self._request = request
        self._labelled = (job["replicas"] > 1 or "array" in job) and request.get("task") is None
        self._labellers = {"stdout": LineLabeller(), "stderr": LineLabeller()}
        self._offsets: dict[tuple[int, str, str], int] = {}
        self._attempt: int | None = request.get("firstAttempt")
        self._is_array = "array" in job

    def run(self) -> None:
        self._client.persist(self._read)
        for stream, labeller in self._labellers.items():
            _write(stream, labeller.flush())

    def _read(self) -> None:
        positions = [
            {"attempt": attempt, "task": task, "stream": stream, "offset": offset}
            for (attempt, task, stream), offset in self._offsets.items()
        ]
        with self._client.stream("POST", self._route, {**self._request, "positions": positions}) as response:
            for chunk in map(json.loads, response.iter_lines()):
                if chunk.get("end"):
                    return
                self._print(chunk)
        raise ServerAway("the log was cut short")

    def _print(self, chunk: Json) -> None:
        attempt, task, stream = source = chunk["attempt"], chunk["task"], chunk["stream"]
        if self._attempt is not None and attempt > self._attempt and not self._is_array:
            note(f"attempt {attempt}")
        self._attempt = max(attempt, self._attempt or 0)
        if (dropped := chunk["offset"] - self._offsets.get(source, 0)) > 0:
            note(f"{dropped} older bytes of {stream} were dropped (limits.log_size)")
        data = base64.b64decode(chunk["data"])
        self._offsets[source] = chunk["offset"] + len(data)
        _write(stream, self._labellers[stream].feed(source, task, data) if self._labelled else data)


def _write(stream: str, data: bytes) -> None:
    target = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    target.write(data)
    target.flush()


def wait_for_end(client: Client, job: Json, deadline: float = float("inf")) -> Json:
    """The job once it has ended, or as it is at the deadline."""
    route = job_route(job) + ":wait"

    def wait_once() -> Json:
        timeout = max(0, min(_ONE_WAIT, deadline - time.monotonic()))
        return client.call("POST", route, {"timeout": format_duration(timeout)})

    while job["state"] not in ENDED and time.monotonic() < deadline:
        job = client.persist(wait_once, deadline)
    return job


def exit_code(job: Json) -> int:
    if job["state"] == "SUCCEEDED":
        return 0
    if job["state"] == "CANCELLED":
        return _CANCELLED
    return int(job.get("exitCode") or 1) if job["state"] in ENDED else TIMED_OUT


def outcome(job: Json) -> str:
    counts = f" ({array_counts(job)})" if "arrayStatus" in job else ""
    return f"job {job['id']} {job['state']}{counts}" + (f": {job['error']['message']}" if "error" in job else "")


def array_counts(job: Json) -> str:
    return ", ".join(f"{count} {state}" for state, count in job.get("arrayStatus", {}).items() if count)
