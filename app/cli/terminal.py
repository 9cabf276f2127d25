"""Joins this terminal to a shell's, across dropped connections."""

import contextlib
import json
import os
import queue
import shutil
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from app.cli.client import Client, Json
from app.cli.following import job_route
from app.cli.output import note

_REATTACH = 900
_END_OF_INPUT = b"\x04"


class Terminal:
    def __init__(self, client: Client, job: Json) -> None:
        self._client = client
        self._job = job
        self._socket: ClientConnection | None = None
        self._outgoing: queue.SimpleQueue[str | bytes] = queue.SimpleQueue()
        self._connected = threading.Event()
        self._was_terminal = os.isatty(0)

    def run(self) -> int | None:
        """The shell's exit code, or None if it has been taken over."""
        self._attach(float("inf"))
        signal.signal(signal.SIGWINCH, lambda *_: self._outgoing.put(_size()))
        for loop in (self._read_keys, self._send):
            threading.Thread(target=loop, daemon=True).start()
        while True:
            assert self._socket is not None
            with _raw(), contextlib.suppress(ConnectionClosed), self._socket as socket:
                for message in socket:
                    if isinstance(message, str):
                        code: int | None = json.loads(message).get("exitCode")
                        return code
                    sys.stdout.buffer.write(message)
                    sys.stdout.buffer.flush()
            self._connected.clear()
            note(f"lost the connection; if you leave now, `corral connect {self._job['id']}` goes back to the shell")
            self._attach(time.monotonic() + _REATTACH)

    def _attach(self, deadline: float) -> None:
        self._socket = self._client.persist(lambda: self._client.socket(job_route(self._job) + ":attach"), deadline)
        with contextlib.suppress(ConnectionClosed):
            self._socket.send(_size())
        self._connected.set()

    def _read_keys(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 2**16):
                self._outgoing.put(data)
            # A terminal that has gone leaves the shell for later. The end of a pipe ends it.
            if not self._was_terminal:
                self._outgoing.put(_END_OF_INPUT)

    def _send(self) -> None:
        while True:
            message = self._outgoing.get()
            self._connected.wait()
            with contextlib.suppress(ConnectionClosed):
                assert self._socket is not None
                self._socket.send(message)


def _size() -> str:
    try:
        columns, rows = os.get_terminal_size(0)
    except OSError:
        columns, rows = shutil.get_terminal_size()
    return json.dumps({"rows": rows or 24, "columns": columns or 80, "term": os.environ.get("TERM") or "xterm"})


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    """Keys such as Ctrl-C then go to the shell."""
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)
