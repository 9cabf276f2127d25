import contextlib
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.harness.waiting import eventually


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).parent if initdb else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """A temporary cluster on loopback."""

    def __init__(self, binaries, durable=False, inside=None):
        self._binaries = binaries
        self._folder = Path(tempfile.mkdtemp(prefix="corral-postgres-", dir=inside))
        self._numbers = itertools.count()
        self._as_user = {}
        self.port = free_port()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run("initdb", "-D", "data", "-U", "corral", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self._options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if durable else 'off'}"
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", self._options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-D", "data", "-m", mode)

    def restart(self, mode):
        """Also one that has crashed."""
        with contextlib.suppress(AssertionError):
            self.stop(mode)
        self.start()

    def ensure_running(self):
        """It gives up when it cannot recover on a full disk."""

        def answers():
            with contextlib.suppress(AssertionError):
                self._run("pg_isready", "-h", "127.0.0.1", "-p", str(self.port))
                return True
            with contextlib.suppress(AssertionError):
                self.start()
            return False

        eventually(answers, 60)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        name = f"corral_{next(self._numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "corral", name)
        return f"postgresql://corral@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._binaries / program, *arguments], cwd=self._folder, capture_output=True, text=True, **self._as_user
        )
        assert done.returncode == 0, done.stdout + done.stderr
