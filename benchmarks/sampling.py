"""What reading devices costs, on a server of its own with the tests' stand-in for NVML."""

import contextlib
import time

from benchmarks.rig import Client, Figure, cpu_seconds, timed
from tests.harness.nvml import compile_nvml, plug_in
from tests.harness.server import Server


def sampling(_, folder):
    _, env = plug_in(compile_nvml(folder), folder / "nvml-state", *[{"utilization": 90, "nvlink_island": 1}] * 8)
    server = Server(folder / "gpus", env=env, config='[devices]\nstats_interval = "1s"').start()
    with contextlib.closing(server):
        for _ in range(8):
            Client(server).submit(["sleep", "600"])
        time.sleep(2)
        pids = (server.pid, server.supervisor_pid)
        before = sum(map(cpu_seconds, pids))
        elapsed = timed(lambda: time.sleep(15))
        share = 100 * (sum(map(cpu_seconds, pids)) - before) / elapsed
    yield Figure("CPU while sampling 8 busy GPUs each second", share, "%", at_most=2)
