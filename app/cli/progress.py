"""A progress bar on standard error, if that is a terminal."""

import shutil
import sys
import time
from collections.abc import Callable
from typing import Self

from app.domain.units import approximate_size

_INTERVAL = 0.1


class Progress:
    def __init__(self, label: str, total: int, written: Callable[[int], str] = approximate_size) -> None:
        self._label = label
        self._total = total
        self._written = written
        self._done = 0
        self._drawn = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def advance(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() - self._drawn >= _INTERVAL and sys.stderr.isatty():
            self._drawn, share = time.monotonic(), min(1, self._done / (self._total or 1))
            bar = ("#" * round(share * 24)).ljust(24, ".")
            line = f"{self._label} [{bar}] {share:4.0%} of {self._written(self._total)}"
            print("\r\x1b[K" + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
