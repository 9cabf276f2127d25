"""A server with its defaults, a lean client, and the command that every workload runs."""

import json
import os
import re
import shlex
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.waiting import eventually, lines_of

JOBS = "/v1/projects/bench/jobs"
SLOTS = 8
# For every peer's tasks, since the locale alone changes how long `date` takes to start.
TASK_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    bare: float | None = None
    at_most: float | None = None


class Client:
    """One kept-alive connection. httpx would cost more than the server does."""

    def __init__(self, server):
        self._connection = server.connection()
        self._headers = {"Authorization": f"Bearer {server.token}"}

    def call(self, method, path, body=None):
        self._connection.request(method, path, body and json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        answer = json.loads(response.read())
        assert response.status == 200, answer
        return answer

    def submit(self, command, slots=1, **fields):
        return self.call("POST", JOBS, {"command": command, "resources": {"slots": slots}, **fields})

    def wait(self, job):
        assert self.call("POST", f"/v1/{job['name']}:wait", {"timeout": "600s"})["state"] == "SUCCEEDED"

    def cancel_all(self):
        for state in ("QUEUED", "RUNNING"):
            while jobs := self.call("GET", f"{JOBS}?filter=state%3D{state}")["jobs"]:
                for job in jobs:
                    self.call("POST", f"/v1/{job['name']}:cancel")

    def finish(self, operation):
        assert "response" in self.call("POST", f"/v2/{operation['name']}:wait")


class Stamps:
    """Times come from what the tasks themselves write."""

    def __init__(self, folder):
        self._path = Path(folder) / f"stamps-{os.urandom(4).hex()}"
        self.line = f"date +%s%N >> {shlex.quote(str(self._path))}"
        self.command = ["/bin/sh", "-c", self.line]

    def seconds(self, count):
        eventually(lambda: len(lines_of(self._path)) >= count, timeout=600)
        return sorted(int(line) / 1e9 for line in lines_of(self._path))


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_ms(seconds):
    return statistics.median(seconds) * 1000


def cpu_seconds(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def children_of(pid):
    return {int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()}


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def written(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def row(figure):
    bare = f"{written(figure.bare, figure.unit)} | {figure.value / figure.bare:.2f}" if figure.bare else " | "
    verdict = (
        ""
        if figure.at_most is None
        else f"{written(figure.at_most, figure.unit)}: {'MISSED' if missed(figure) else 'met'}"
    )
    return f"| {figure.name} | {written(figure.value, figure.unit)} | {bare} | {verdict} |"


def missed(figure):
    return figure.at_most is not None and figure.value > figure.at_most


def report(figures, own="Corral", bare="Bare"):
    """Prints each as it comes. Returns whether a target was missed."""
    print(f"\n| Workload | {own} | {bare} | Ratio | At most |\n|---|---|---|---|---|")
    return any([print(row(figure), flush=True) or missed(figure) for figure in figures])  # noqa: C419
