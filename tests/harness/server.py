import asyncio
import contextlib
import http.client
import os
import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

from app.store.db.drivers import choose_driver
from tests.harness.api import Api
from tests.harness.forking import Forked, can_fork
from tests.harness.waiting import eventually, is_running, lines_of

ROOT = Path(__file__).parents[2]
CORRAL = str(Path(sys.executable).with_name("corral"))
_SERVE = (CORRAL, "serve")
_PORTS_PER_WORKER = 1250


def clean_environment(**extra):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CORRAL_") and not name.lower().endswith("_proxy")
    }
    return {**inherited, **{name: str(value) for name, value in extra.items()}}


def _ports_of_this_worker():
    """A port looks free until its task listens, so servers on two of pytest's workers could hand out the same one."""
    if not (worker := os.environ.get("PYTEST_XDIST_WORKER")):
        return ""
    first_port = 20000 + _PORTS_PER_WORKER * int(worker.removeprefix("gw"))
    return f"\n[engine]\nfirst_port = {first_port}\nlast_port = {first_port + _PORTS_PER_WORKER - 1}\n"


class Server:
    """`corral serve` as a real process."""

    def __init__(
        self,
        folder,
        *simulate,
        database_url=None,
        config="",
        env=None,
        command=_SERVE,
        output=None,
        forked=False,
        flags=(),
    ):
        self.folder = folder
        self.database_url = database_url
        self.simulate = simulate
        self.env = env or {}
        self.port = 0
        self._flags = flags
        self._command = command
        self._forked = forked and command == _SERVE
        self._process = None
        self._output = output or folder.with_suffix(f".{os.urandom(3).hex()}.log")
        folder.mkdir(exist_ok=True)
        self.configure(config)

    def configure(self, config):
        """Writes its corral.toml."""
        # So that members' jobs run also where the tests do not run as root.
        if os.geteuid() and "trust_members" not in config:
            before, _, rest = config.partition("[access]")
            config = f"{before}\n[access]\ntrust_members = true\n{rest}"
        if "[engine]" not in config:
            config += _ports_of_this_worker()
        (self.folder / "corral.toml").write_text(config)

    @property
    def arguments(self):
        database = [f"--database-url={self.database_url}"] if self.database_url else []
        simulate = [f"--simulate={each}" for each in self.simulate]
        return [*self._command, f"--data-dir={self.folder}", f"--port={self.port}", *database, *simulate, *self._flags]

    @property
    def output(self):
        return self._output.read_text()

    @property
    def pid(self):
        return self._process.pid

    @property
    def supervisor_pid(self):
        return int(eventually(lambda: (self.folder / "supervisor/lock").read_text()))

    def launch(self):
        """Does not wait for it."""
        with self._output.open("w") as output:
            # Some variables are read only as a process starts.
            if self._forked and not self.env and can_fork():
                self._process = Forked(self.arguments, self._output, clean_environment(), self.folder.parent)
                return
            self._process = subprocess.Popen(
                self.arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=clean_environment(**self.env),
                cwd=self.folder.parent,
            )

    def came_up(self, timeout=60):
        eventually(lambda: "Try:" in self.output or not self.is_alive, timeout)
        return self.is_alive

    @property
    def is_alive(self):
        return self._process.poll() is None

    def start(self, timeout=60):
        self.launch()
        assert self.came_up(timeout), self.output
        self.url, self.port = re.search(r"serving at (\S+:(\d+))", self.output).groups()
        self.token = (self.folder / "token").read_text().strip()
        self.api = Api(self.url, self.token)
        return self

    def connection(self, **options):
        """For clients that httpx would slow down."""
        scheme, _, place = self.url.partition("://")
        if scheme == "http":
            return http.client.HTTPConnection(place, **options)
        trust = ssl.create_default_context(cafile=self.folder / "tls/server.crt")
        return http.client.HTTPSConnection(place, context=trust, **options)

    def refusal(self):
        """What it says when it cannot start."""
        done = subprocess.run(self.arguments, capture_output=True, text=True, env=clean_environment(), timeout=60)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
        return done.stderr

    def stop(self, number=signal.SIGTERM):
        self._process.send_signal(number)
        return self._process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def abandon(self):
        """Stops it for good, and leaves its work to another server of the same folder."""
        self.stop()
        self._process = None

    def kill_supervisor(self):
        os.kill(pid := self.supervisor_pid, signal.SIGKILL)
        eventually(lambda: not is_running(pid))

    @contextlib.contextmanager
    def supervisor_paused(self):
        """No task starts or ends meanwhile, so operations stay in flight."""
        os.kill(pid := self.supervisor_pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def sql(self, statement):
        """On PostgreSQL with the local engine, only while the server is stopped."""

        def execute(connection):
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

        async def run():
            driver = choose_driver(self.database_url, self.folder / "corral.db", shared=True)
            try:
                return await driver.write(execute)
            finally:
                await driver.close()

        return asyncio.run(run())

    def client_environment(self, **extra):
        return clean_environment(**{"CORRAL_DATA_DIR": self.folder, "CORRAL_PROJECT": self.api.project, **extra})

    def cli(self, *arguments, env=None, expect=0, **options):
        done = subprocess.run(
            [CORRAL, *map(str, arguments)],
            env=self.client_environment(**env or {}),
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def close(self):
        """Ends all work, and checks that nothing is left and that nothing crashed."""
        if self._process is None:
            return
        if not self.is_alive:
            self.start()
        try:
            self.api.clear()
        finally:
            supervisor = (self.folder / "supervisor").exists() and self.supervisor_pid
            self.stop()
            self._process = None
        eventually(lambda: not is_running(supervisor))
        assert "Traceback" not in self.output + "".join(lines_of(self.folder / "supervisor/log")), self.output
