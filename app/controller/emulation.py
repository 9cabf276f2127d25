"""How a simulated pool has been told to behave. It lasts until it is reset, or the server stops."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from app.domain.errors import Code
from app.domain.nodes import Verb


class Failure(NamedTuple):
    left: int
    code: Code
    message: str
    verb: Verb | None


class RecordedScript(NamedTuple):
    node: str
    text: str


@dataclass
class Emulation:
    operation_delay: float = 0
    failure: Failure | None = None
    run_scripts: bool = True
    scripts: deque[RecordedScript] = field(default_factory=lambda: deque(maxlen=1000))

    def take_failure(self, verb: Verb) -> Failure | None:
        if (failure := self.failure) is None or failure.verb not in (None, verb):
            return None
        self.failure = failure._replace(left=failure.left - 1) if failure.left > 1 else None
        return failure
