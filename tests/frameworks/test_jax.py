import pytest

from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(600)

GATHERING = """
import sys, time, jax
from jax.experimental import multihost_utils
jax.distributed.initialize()
multihost_utils.sync_global_devices("start")
print("joined")
if sys.argv[1:] == [str(jax.process_index())]:
    sys.exit(7)
while True:
    multihost_utils.sync_global_devices("again")
    time.sleep(0.05)
"""


def test_a_bare_initialize_finds_the_gang_beside_another_that_is_then_cancelled(lab):
    python = tool("jax", "python")
    lab.start()
    endless = lab.submit("jax", {"workers": 2}, python, "-c", GATHERING, gracePeriod="300s")
    lines = lab.lines(lab.submit("jax", {"workers": 3}, python, "jax_collective.py"))
    assert [line for line in lines if "sum" in line] == [f"[worker-{n}] process {n} of 3: sum 6" for n in range(3)]
    lab.until_logged(endless, "joined", 2)
    assert lab.cancel(endless)["exitCode"] == 143
    lab.assert_nothing_left()
    lab.assert_nobody_was_called()


def test_a_process_that_fails_ends_the_job(lab):
    python = tool("jax", "python")
    failed = lab.start().wait(lab.submit("jax", {"workers": 2}, python, "-c", GATHERING, 1, timeLimit="100s"), "FAILED")
    assert (failed["exitCode"], failed["error"]["message"]) == (7, "Task worker-1 exited with code 7.")
