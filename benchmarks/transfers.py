"""How much the server's memory grows while a large file passes through it."""

import os
import re
import subprocess
from pathlib import Path

from benchmarks.rig import Figure
from tests.harness.server import CORRAL

_MEGABYTES = 500


def _status_mb(pid, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def transfers(server, folder):
    def growth(name, *arguments):
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")
        before = _status_mb(server.pid, "VmRSS")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([CORRAL, *arguments], cwd=code, env=server.client_environment(), check=True, **quiet)
        return Figure(
            f"Server's growth, {name} of {_MEGABYTES} MB", _status_mb(server.pid, "VmHWM") - before, "MB", at_most=50
        )

    (code := folder / "code").mkdir()
    with (code / "big").open("wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(_MEGABYTES))
    yield growth("an upload", "run", "--upload", "--", "cat big")
    job = server.api.get(server.api.jobs)["jobs"][0]
    yield growth("a log", "logs", job["id"])
    yield growth("a download", "download", job["id"], "big", "--output", "code", "--to", "-")
    server.cli("delete", job["id"])
