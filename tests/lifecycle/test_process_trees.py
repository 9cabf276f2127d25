"""A device is free again only when the whole process tree is gone, with cgroups and without."""

import sys

import pytest

from tests.harness.waiting import is_running, written_pids

# Leaves its parent and its session, clears its environment, closes its output and ignores SIGTERM.
ESCAPE = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
done, tell = os.pipe()
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    with open(sys.argv[1], "a") as file:
        print(os.getpid(), file=file)
    os.closerange(0, 3)
    os.execve("/bin/sleep", ["sleep", "600"], {})
os.close(tell)
os.read(done, 1)
"""


@pytest.fixture(params=["true", "false"], ids=["cgroups", "markers"])
def server(request, make_server):
    return make_server("cpu-2", config=f"[engine]\ncgroups = {request.param}").start()


@pytest.fixture
def escape(tmp_path):
    (tmp_path / "escape.py").write_text(ESCAPE)
    return lambda name: f"{sys.executable} {tmp_path}/escape.py {tmp_path}/{name}"


@pytest.mark.parametrize("ending", ["exit", "cancel", "time limit", "dead supervisor"])
def test_an_escaped_child_is_gone_before_its_device_is_reused(server, escape, gate, tmp_path, ending):
    api, limit = server.api, {"timeLimit": "2s"} if ending == "time limit" else {}
    job = api.submit(f"{escape('pid')}; {gate.wait}", 2, gracePeriod="0.3s", requeue=False, **limit)
    (pid,) = written_pids(tmp_path / "pid")
    successor = api.submit(f"grep -s State /proc/{pid}/status | grep -v zombie; true")
    if ending == "exit":
        gate.open()
    elif ending == "cancel":
        api.act(job, "cancel")
    elif ending == "dead supervisor":
        server.kill_supervisor()
    assert api.logs(api.wait(successor, "SUCCEEDED")) == ""
    assert not is_running(pid)
    assert api.wait(job)["state"] == {"exit": "SUCCEEDED", "cancel": "CANCELLED"}.get(ending, "FAILED")


def test_one_jobs_end_spares_anothers_escaped_child(server, escape, tmp_path):
    server.api.submit(f"{escape('spared')}; sleep 600", gracePeriod="0s")
    (spared,) = written_pids(tmp_path / "spared")
    server.api.output(escape("killed"), gracePeriod="0s")
    assert (is_running(spared), is_running(*written_pids(tmp_path / "killed"))) == (True, False)


def test_a_shell_gets_the_stop_signal_before_its_children(api):
    command = "trap 'echo saving; exit' TERM; for n in $(seq 40); do sleep 600 & done; echo up; wait $!"
    jobs = [api.submit(command) for _ in range(8)]
    for job in jobs:
        api.until_logged(job, "up")
        assert "saving" in api.logs(api.wait(api.act(job, "cancel")))
