import subprocess

import pytest

from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(600)

WAITING = (
    "import time, distributed; client = distributed.Client(); print('joined'); client.submit(time.sleep, 600).result()"
)


def test_a_bare_client_finds_its_own_workers_and_a_cancel_leaves_nothing(lab):
    python = tool("dask", "python")
    lab.start()
    endless = lab.submit("dask", {"workers": {"numberOfWorkers": 1}}, python, "-c", WAITING)
    limits = [{"name": "CPU", "value": "1500m"}, {"name": "MEMORY", "value": "768Mi"}]
    custom = {"namespace": "team", "cluster": {"nWorkers": 2, "resources": {"limits": limits}}}
    job = lab.submit("dask", custom, python, "dask_sum.py")
    workers = [f"[client-0] worker-{index}: 2 threads, 768 MiB" for index in range(2)]
    assert lab.lines(job) == ["[client-0] sum 328350", *workers]

    lab.until_logged(endless, "joined")
    address = f"tcp://127.0.0.1:{lab.api.tasks(endless)[0]['port']}"
    stranger = subprocess.run(
        [python, "-c", f"import distributed; distributed.Client({address!r}, timeout=1)"], capture_output=True
    )
    assert b"CommClosedError" in stranger.stderr
    lab.cancel(endless)
    lab.assert_nothing_left()
    lab.assert_nobody_was_called()


def test_a_scheduler_that_dies_is_blamed(lab):
    python = tool("dask", "python")
    killing = "import os, distributed; distributed.Client().run_on_scheduler(lambda: os._exit(9))"
    failed = lab.start().wait(lab.submit("dask", {}, python, "-c", killing), "FAILED")
    assert (failed["exitCode"], failed["error"]["message"]) == (9, "Task scheduler-0 exited with code 9.")
    lab.assert_nothing_left()
