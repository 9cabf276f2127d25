import pytest

from tests.harness.tools import tool

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]


def test_all_reduce_with_and_without_a_chief_at_once(lab):
    python = tool("tensorflow", "python")
    lab.start()
    plain, led = (
        lab.submit("tensorflow", custom, python, "tensorflow_all_reduce.py")
        for custom in ({"workers": 2}, {"workerReplicas": {"replicas": 1}, "chiefReplicas": {"replicas": 1}})
    )
    assert lab.lines(plain) == ["[worker-0] 2 replicas: sum 3", "[worker-1] 2 replicas: sum 3"]
    assert lab.lines(led) == ["[chief-0] 2 replicas: sum 3", "[worker-0] 2 replicas: sum 3"]
    lab.assert_nothing_left()
    lab.assert_nobody_was_called()


def test_the_chief_ends_a_job_with_parameter_servers_and_a_cancel_leaves_nothing(lab):
    python = tool("tensorflow", "python")
    lab.start()
    job = lab.submit(
        "tensorflow", {"workers": 2, "psReplicas": 1, "chiefReplicas": 1}, python, "tensorflow_parameter_server.py"
    )
    assert lab.lines(job) == ["[chief-0] counted to 10 on /job:ps/replica:0/task:0/device:CPU:0"]
    assert [task["state"] for task in lab.api.tasks(job)] == ["SUCCEEDED", *["CANCELLED"] * 3]
    waiting = "exec(open('tensorflow_all_reduce.py').read()); import time; time.sleep(600)"
    lab.until_logged(endless := lab.submit("tensorflow", {"workers": 2}, python, "-c", waiting), "sum 3", 2)
    lab.cancel(endless)
    lab.assert_nothing_left()
