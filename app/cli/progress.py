"""A progress bar on standard error, if that is a terminal."""

import shutil
import sys
import time
from typing import Self

from app.cli.output import printable
from app.domain.units import approximate_size

_INTERVAL = 0.1


class Progress:
    def __init__(self, label: str, total: int = 0) -> None:
        self._label = label
        self._total = total
        self._done = 0
        self._drawn = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, text: str, share: float | None) -> None:
        if sys.stderr.isatty():
            bar = "" if share is None else f" [{('#' * round(share * 24)).ljust(24, '.')}] {share:4.0%}"
            line, self._drawn = printable(f"{self._label}{bar} {text}"), time.monotonic()
            print("\r\x1b[K" + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    def advance(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() - self._drawn >= _INTERVAL:
            self.show(f"of {approximate_size(self._total)}", min(1, self._done / (self._total or 1)))
