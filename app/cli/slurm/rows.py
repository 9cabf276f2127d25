"""A job, or a part of an array, in Slurm's terms."""

import getpass
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Protocol

from app.cli.slurm.job_ids import batch_settings
from app.domain.names import project_of
from app.domain.units import parse_duration, parse_size
from app.runners.slurm import file_names, host_lists
from app.runners.slurm.arrays import FIRST_ELEMENT_ID
from app.runners.slurm.options import Refusal
from app.runners.slurm.set_up import KILLED_BY
from corral._internal.connection import Json
from corral._internal.routes import last_part

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # No job is ever in one of these, but tools ask for them.
    "BOOT_FAIL": "BF",
    "CONFIGURING": "CF",
    "DEADLINE": "DL",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SUSPENDED": "S",
}
UNFINISHED = ("PENDING", "RUNNING", "COMPLETING")
_STATES = {"QUEUED": "PENDING", "STOPPING": "COMPLETING", "SUCCEEDED": "COMPLETED"}
_FAILURES = {
    "TIME_LIMIT": "TIMEOUT",
    "OUT_OF_MEMORY": "OUT_OF_MEMORY",
    "DEPENDENCY_FAILED": "CANCELLED",
    **dict.fromkeys(("TASK_LOST", "HOST_LOST", "DEVICE_FAILED", "MAINTENANCE"), "NODE_FAIL"),
}
_REASONS = {
    "RESOURCES": "Resources",
    "PREEMPTING": "Resources",
    "NODE_BUSY": "Resources",
    "PRIORITY": "Priority",
    "DEPENDENCY": "Dependency",
    "START_AFTER": "BeginTime",
    "RESERVATION": "Reservation",
    "PARALLELISM": "JobArrayTaskLimit",
    "QUOTA": "AssocGrpGRES",
    "PAUSED": "PartitionDown",
    "ACCOUNT_DISABLED": "InvalidAccount",
    "UNAVAILABLE": "ReqNodeNotAvail",
    "IMPOSSIBLE": "BadConstraints",
    "SET_ASIDE": "JobHeldAdmin",
    "TASK_FAILED": "NonZeroExitCode",
    "START_FAILED": "JobLaunchFailure",
    "TIME_LIMIT": "TimeLimit",
    "OUT_OF_MEMORY": "OutOfMemory",
    "DEPENDENCY_FAILED": "DependencyNeverSatisfied",
}


def states_named(names: Iterable[str]) -> set[str]:
    states: set[str] = set()
    for name in map(str.upper, names):
        matches = {state for state, code in STATE_CODES.items() if name in (state, code, "ALL")}
        if not matches:
            raise Refusal(f"Invalid job state specified: {name}; the states are {','.join(STATE_CODES)}")
        states |= matches
    return states


class ExitStatus(NamedTuple):
    """A script's exit code, or the signal that killed it."""

    code: int = 0
    signal: int = 0

    def __str__(self) -> str:
        return f"{self.code}:{self.signal}"


TasksByAttempt = dict[tuple[int | None, int], list[Json]]
"""By array index and attempt."""


class Source(Protocol):
    """What a row asks the server only if it is needed."""

    @property
    def own_account(self) -> str: ...
    def tasks_of(self, job: Json) -> TasksByAttempt: ...


@dataclass(frozen=True)
class Row:
    """A job, one element of an array, or several of its elements that have not started."""

    source: Source
    job: Json
    run: Json
    """The job itself, or the element. It has the state, the times and the result."""
    indices: Sequence[int] = ()

    @property
    def settings(self) -> Json:
        return batch_settings(self.job)

    @property
    def id(self) -> str:
        if not self.indices:
            return str(self.job["id"])
        return f"{self.job['id']}_{self.spelled_indices if self.is_element else f'[{self.spelled_indices}]'}"

    @property
    def is_element(self) -> bool:
        return len(self.indices) == 1 and "arrayIndex" in self.run

    @property
    def spelled_indices(self) -> str:
        limit = 0 if self.is_element else self.job["array"].get("parallelism")
        return host_lists.ranges(self.indices) + (f"%{limit}" if limit else "")

    @property
    def raw_id(self) -> str:
        """As in its SLURM_JOB_ID."""
        return str(FIRST_ELEMENT_ID + int(self.run["id"])) if self.indices and "id" in self.run else self.job["id"]

    @property
    def name(self) -> str:
        command = self.job["command"]
        words = command.split() if isinstance(command, str) else command
        return self.job["displayName"] or last_part(words[0] if words else self.job["type"].lower())

    @property
    def user(self) -> str:
        """Scripts look for $USER, so that is the name of one's own account."""
        return getpass.getuser() if self.job["account"] == self.source.own_account else str(self.job["account"])

    @property
    def account(self) -> str:
        return self.variable("SLURM_JOB_ACCOUNT") or project_of(self.job["name"])

    def variable(self, name: str) -> str:
        return str(self.job["env"].get(name, ""))

    @property
    def state(self) -> str:
        state: str = self.run["state"]
        return _FAILURES.get(self._error.get("reason", ""), state) if state == "FAILED" else _STATES.get(state, state)

    @property
    def _error(self) -> Json:
        return dict(self.run.get("error", {}))

    @property
    def reason(self) -> str:
        cause = self.job.get("waiting", {}) if self.state == "PENDING" else self._error
        return _REASONS.get(cause.get("reason", ""), "None")

    @property
    def exit_status(self) -> ExitStatus:
        # A job that could not start has no exit code, and must not look like a success.
        code = self.run.get("exitCode", 1 if self.state == "FAILED" else 0)
        killed = re.search(f"{KILLED_BY} ([0-9]+)", self._error.get("message", ""))
        was_stopped = self.state in ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY")
        return ExitStatus(0, code - 128) if code > 128 and (killed or was_stopped) else ExitStatus(code)

    def time(self, field: str) -> datetime | None:
        text = self.job.get(field) if field in ("createTime", "startAfter") else self.run.get(field)
        return datetime.fromisoformat(text) if text else None

    @property
    def expected_start(self) -> datetime | None:
        estimate = self.job.get("waiting", {}).get("estimatedStartTime") if self.state == "PENDING" else None
        return self.time("startTime") or (datetime.fromisoformat(estimate) if estimate else self.time("startAfter"))

    @property
    def expected_end(self) -> datetime | None:
        start = self.expected_start
        return self.time("endTime") or (start + timedelta(seconds=self.limit) if start and self.limit else None)

    @property
    def elapsed(self) -> int:
        start = self.time("startTime")
        return max(0, int(((self.time("endTime") or datetime.now(UTC)) - start).total_seconds())) if start else 0

    @property
    def limit(self) -> int | None:
        return round(parse_duration(self.job["timeLimit"])) if "timeLimit" in self.job else None

    @cached_property
    def hosts(self) -> list[str]:
        if self.state == "PENDING" or "startTime" not in self.run:
            return []
        tasks = self.source.tasks_of(self.job).get((self.run.get("arrayIndex"), self.run["attempt"]), [])
        return list(dict.fromkeys(task["host"] for task in sorted(tasks, key=lambda task: task["rank"])))

    @property
    def node_list(self) -> str:
        return host_lists.compress(self.hosts)

    @property
    def node_count(self) -> int:
        replicas: int = self.job["replicas"]
        return replicas if self.settings or replicas == 1 else len(self.hosts) or 1

    @property
    def _sizes(self) -> list[Json]:
        """What each task of the gang has."""
        roles = self.job.get("roles") or [self.job]
        return [role["resources"] for role in roles for _ in range(role["replicas"])]

    def _total(self, name: str) -> int:
        return sum(node.get(name, 1) for node in self.settings.get("nodes", [{}]))

    @property
    def tasks(self) -> int:
        return int(self.variable("SLURM_NTASKS") or self.job["replicas"])

    @property
    def cpus(self) -> int:
        return self._total("cpus") if self.settings else sum(math.ceil(size.get("cpus", 1)) for size in self._sizes)

    @property
    def gpus_per_node(self) -> int:
        slots = sum(size["slots"] for size in self._sizes) // self.node_count
        return int(min(slots, self.settings.get("nodes", [{}])[0].get("gpus", slots)))

    @property
    def memory_per_node(self) -> int:
        """In bytes."""
        return sum(parse_size(size["memory"]) for size in self._sizes if "memory" in size) // self.node_count

    @property
    def command(self) -> str:
        command = self.job["command"]
        if isinstance(command, str):
            return command
        if self.settings.get("scriptSize") and command[0] not in ("wrap", "sbatch"):
            return " ".join([os.path.join(self.variable("SLURM_SUBMIT_DIR"), command[0]), *command[1:]])
        return " ".join(command)

    def file(self, stream: str) -> str:
        """The path of its `output`, `error` or `input`."""
        pattern = self.settings.get(stream) or (self.settings.get("output") if stream == "error" else "")
        variables = {"SLURM_JOB_ID": self.raw_id, "SLURM_ARRAY_JOB_ID": self.job["id"], "SLURM_JOB_USER": self.user}
        variables |= {"SLURM_JOB_NAME": self.name, "SLURMD_NODENAME": "%N"}
        if self.is_element:
            variables["SLURM_ARRAY_TASK_ID"] = str(self.indices[0])
        return os.path.join(self.job.get("workingDirectory", ""), file_names.expand(pattern or os.devnull, variables))
