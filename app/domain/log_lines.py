"""Merges the output of several tasks without mixing their lines."""

from collections.abc import Hashable

_LONGEST_LINE = 2**16


class LineLabeller:
    """Puts a label before each line, holding back a source's unfinished line until the rest of it comes."""

    def __init__(self) -> None:
        self._unfinished: dict[Hashable, tuple[bytes, bytes]] = {}

    def feed(self, source: Hashable, label: str, data: bytes) -> bytes:
        prefix = f"[{label}] ".encode()
        lines = (self._unfinished.pop(source, (b"", b""))[1] + data).splitlines(keepends=True)
        # A last "\r" may be half of "\r\n".
        if lines and not lines[-1].endswith(b"\n"):
            if len(lines[-1]) < _LONGEST_LINE:
                self._unfinished[source] = (prefix, lines.pop())
            else:
                lines[-1] += b"\n"
        return b"".join(prefix + line for line in lines)

    def flush(self) -> bytes:
        rest, self._unfinished = self._unfinished, {}
        return b"".join(prefix + line + b"\n" for prefix, line in rest.values())
