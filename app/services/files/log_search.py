"""Finds the lines of a log that hold some text, in bounded memory."""

import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from app.services.files.log_position import LogChunk, Source

MATCHES_AT_EACH_END = 100
_BYTES_SHOWN_AROUND = 200
_LONGEST_LINE = 2**14
"""A longer line is searched in pieces, each of which counts as a line. Every text must be shorter than this."""


class Match(NamedTuple):
    """A line, or the part of a long one that is around the text."""

    source: Source
    offset: int
    """Where the text begins in its stream."""
    line: bytes


class LogSearch:
    """Counts the lines that hold any of the texts, whatever the case of ASCII letters, and keeps the first and last.

    A line ends at a carriage return too, so each state of a progress bar is one. The texts are taken literally,
    so a search's time depends only on the size of the log.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self.bytes_read = 0
        self.count = 0
        # A match takes the rest of its line, so that its end identifies the line. Each text has its own pattern,
        # because `re` finds one literal in linear time, but not a choice of several.
        self._patterns = [re.compile(re.escape(text.encode().lower()) + rb"[^\r\n]*") for text in texts]
        self._first: list[Match] = []
        self._last: deque[Match] = deque(maxlen=MATCHES_AT_EACH_END)
        self._unfinished_lines: dict[Source, LogChunk] = {}
        """Those of the task that is being read."""

    @property
    def matches(self) -> list[Match]:
        return [*self._first, *self._last]

    def feed(self, chunk: LogChunk) -> None:
        """Takes the log's next chunk. All of one task's chunks must come before the next task's."""
        self.bytes_read += len(chunk.data)
        if any(line.task_id != chunk.task_id for line in self._unfinished_lines.values()):
            self.finish()
        if line := self._unfinished_lines.pop(chunk.source, None):
            if line.offset + len(line.data) == chunk.offset:
                chunk = line._replace(data=line.data + chunk.data)
            else:
                # What lay between them has been dropped.
                self._search(line, len(line.data))
        end = max(_start_of_last_line(chunk.data), len(chunk.data) - _LONGEST_LINE)
        self._search(chunk, end)
        if end < len(chunk.data):
            self._unfinished_lines[chunk.source] = chunk._replace(offset=chunk.offset + end, data=chunk.data[end:])

    def finish(self) -> None:
        """Searches the lines that have no line end."""
        for line in self._unfinished_lines.values():
            self._search(line, len(line.data))
        self._unfinished_lines.clear()

    def _search(self, chunk: LogChunk, end: int) -> None:
        """Takes the matches that begin before `end`."""
        data = chunk.data.lower()
        start_by_line = {found.end(): found.start() for pattern in self._patterns for found in pattern.finditer(data)}
        starts = sorted(start for start in start_by_line.values() if start < end)
        self.count += len(starts)
        room = MATCHES_AT_EACH_END - len(self._first)
        self._first += (_match_at(chunk, start) for start in starts[:room])
        self._last += (_match_at(chunk, start) for start in starts[room:][-MATCHES_AT_EACH_END:])


def _start_of_last_line(data: bytes) -> int:
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


def _match_at(chunk: LogChunk, start: int) -> Match:
    before = chunk.data[max(0, start - _BYTES_SHOWN_AROUND) : start]
    after = chunk.data[start : start + _BYTES_SHOWN_AROUND]
    line = before[_start_of_last_line(before) :] + after.splitlines()[0]
    return Match(chunk.source, chunk.offset + start, line)
