import pytest

from tests.harness.lab import EXAMPLES
from tests.harness.tools import tool

pytestmark = pytest.mark.timeout(600)

REDUCING = """
import os, sys, time, torch, torch.distributed as distributed
distributed.init_process_group("gloo")
print("joined")
if sys.argv[1:] == [os.environ["RANK"]]:
    # Its peer sees the connection close, and fails, well before this process has exited.
    distributed.barrier()
    distributed.destroy_process_group()
    time.sleep(2)
    sys.exit(7)
distributed.barrier()
while True:
    distributed.all_reduce(torch.ones(1))
    time.sleep(0.05)
"""


def test_ddp_trains_directly_and_under_torchrun_at_once(lab):
    python, torchrun = tool("torch", "python"), tool("torch", "torchrun")
    lab.start()
    launched = lab.submit("pytorch", {"workers": 1}, torchrun, "pytorch_ddp.py", slots=2)
    printed = lab.server.cli("run", "--pytorch", 2, "--", python, "pytorch_ddp.py", cwd=EXAMPLES).stdout
    assert sorted(printed.splitlines()) == [
        "[master-0] rank 0 of 2: y = 3.00x + 2.00",
        "[worker-0] rank 1 of 2: y = 3.00x + 2.00",
    ]
    tasks = ["master-0", "master-0", "worker-0", "worker-0"]
    assert lab.lines(launched) == [f"[{task}] rank {rank} of 4: y = 3.00x + 2.00" for rank, task in enumerate(tasks)]
    lab.assert_nothing_left()


def test_the_rank_that_failed_is_blamed_and_a_cancel_leaves_nothing(lab):
    python = tool("torch", "python")
    lab.start()
    failing, endless = (lab.submit("pytorch", {"workers": 1}, python, "-c", REDUCING, rank) for rank in "19")
    failed = lab.wait(failing, "FAILED")
    assert (failed["exitCode"], failed["error"]["message"]) == (7, "Task worker-0 exited with code 7.")
    lab.until_logged(endless, "joined", 2)
    lab.cancel(endless)
    lab.assert_nothing_left()
    lab.assert_nobody_was_called()


@pytest.mark.heavy
def test_an_elastic_job_meets_at_its_first_worker(lab):
    torchrun = tool("torch", "torchrun")
    elastic = {"rdzvBackend": "c10d", "minReplicas": 1, "maxReplicas": 2, "nprocPerNode": 2}
    custom = {"workerReplicas": {"replicas": 2}, "elasticConfig": elastic}
    lines = lab.start().lines(lab.submit("pytorch", custom, torchrun, "pytorch_ddp.py"))
    assert sorted(line.partition("] ")[2] for line in lines) == [f"rank {n} of 4: y = 3.00x + 2.00" for n in range(4)]
