"""Merges the output of several tasks without mixing their lines."""

from collections.abc import Hashable

_LONGEST_LINE = 2**16


class LineLabeller:
    """Puts a label before each line, holding back a source's unfinished line until the rest of it comes."""

    def __init__(self) -> None:
        self._unfinished: dict[Hashable, tuple[bytes, bytes]] = {}

    def feed(self, source: Hashable, label: str, data: bytes) -> bytes:
        prefix = f"[{label}] ".encode()
        text = self._unfinished.pop(source, (b"", b""))[1] + data
        # A last "\r" may be half of "\r\n".
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        whole, rest = text[:end], text[end:]
        if len(rest) >= _LONGEST_LINE:
            whole = text + b"\n"
        elif rest:
            self._unfinished[source] = (prefix, rest)
        if not whole:
            return b""
        labelled = whole.replace(b"\n", b"\n" + prefix).replace(b"\r", b"\r" + prefix)
        return prefix + labelled.replace(b"\r" + prefix + b"\n", b"\r\n")[: -len(prefix)]

    def flush(self) -> bytes:
        rest, self._unfinished = self._unfinished, {}
        return b"".join(prefix + line + b"\n" for prefix, line in rest.values())
