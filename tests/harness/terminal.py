import contextlib
import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios

from tests.harness.server import CORRAL
from tests.harness.waiting import eventually


class Terminal:
    """Runs a command as a person's terminal would."""

    def __init__(self, server, *arguments, cwd="/", **env):
        self._near, far = pty.openpty()
        self.resize(30, 100)
        os.set_blocking(self._near, False)
        command = ["setsid", "--ctty", "env", "--default-signal=HUP,INT", CORRAL, *map(str, arguments)]
        env = server.client_environment(SHELL="/bin/sh", **env)
        self.process, self.screen = subprocess.Popen(command, stdin=far, stdout=far, stderr=far, env=env, cwd=cwd), ""
        os.close(far)

    def resize(self, rows, columns):
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._near, keys.encode())

    def shows(self, text):
        def look():
            with contextlib.suppress(OSError):
                self.screen += os.read(self._near, 2**16).decode(errors="replace")
            return text in self.screen

        try:
            eventually(look)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.screen!r}") from None
        before, _, self.screen = self.screen.partition(text)
        return before

    def answers(self, line, text):
        self.type(f'echo "<$({line})>"\n')
        self.shows(f"<{text}>")

    def finish(self):
        code = self.process.wait(30)
        os.close(self._near)
        return code

    def drop(self):
        self.process.send_signal(signal.SIGKILL)
        self.finish()
