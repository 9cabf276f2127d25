"""Memory limits, idleness, history and metrics."""

import os
import sys
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from app.background.history import POINTS, History
from app.domain.readings import Reading
from app.runtime.supervisor import memory
from tests.harness.waiting import eventually

BUSY = "while :; do :; done"
QUICKLY = '[devices]\nstats_interval = "0.1s"\n[nodes]\ngrace_period = "0.5s"\n[pools.local]\nidle_after = "0.5s"\n'


def python(program):
    return [sys.executable, "-c", program]


def test_a_task_over_its_memory_is_killed_and_says_so(api):
    greedy = python("import os, time; os.fork(); data = b'x' * (70 << 20); time.sleep(600)")
    ended = api.wait(api.submit(greedy, resources={"memory": "100Mi"}), "FAILED")
    assert (ended["error"]["reason"], ended["exitCode"]) == ("OUT_OF_MEMORY", 137)
    assert "over its limit of 100 MiB" in ended["error"]["message"]
    assert "corral: out of memory" in api.logs(ended)

    node = api.create_node("dev")
    api.wait(api.submit(greedy, resources={"memory": "100Mi"}, node=node["name"]), "FAILED")
    assert [each["symptomType"] for each in api.node(node)["symptoms"]] == ["OUT_OF_MEMORY"]
    assert api.node(node)["state"] == "READY"


def test_shared_pages_count_once_and_mapped_files_not_at_all(api, tmp_path):
    (tmp_path / "data").write_bytes(bytes(150 << 20))
    program = f"""
import mmap, os, time
shared = b"x" * (60 << 20)
mapped = mmap.mmap(os.open("{tmp_path}/data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
mapped[::4096]
os.fork(), os.fork()
time.sleep(600)"""
    job = api.submit(python(program), resources={"memory": "120Mi"}, timeLimit="2s")
    assert api.wait(job, "FAILED")["error"]["reason"] == "TIME_LIMIT"


def test_a_plain_sigkill_is_not_taken_for_lack_of_memory(api):
    assert api.wait(api.submit("kill -9 $$"), "FAILED")["error"]["reason"] == "TASK_FAILED"


def test_only_a_recent_kill_by_the_kernel_counts(monkeypatch):
    kernel = SimpleNamespace(now=0, kills=7)
    monkeypatch.setattr(memory, "read_file", lambda path: b"pgfault 5\noom_kill %d\n" % kernel.kills)
    monkeypatch.setattr(memory, "time", SimpleNamespace(monotonic=lambda: kernel.now))
    kills = memory.KernelKills()
    seen = []
    for kernel.now, kernel.kills in [(2, 7), (4, 8), (6, 8), (60, 9)]:
        kills.tick()
        seen.append(kills.any_lately())
    assert seen == [False, True, False, False]


def test_idle_work_is_flagged_and_left_alone(make_server, tmp_path):
    server = make_server("h100-4", config=QUICKLY).start()
    api = server.api
    busy = api.submit(BUSY)
    # It blocks on a pipe, since polling for a file would now and then count as use.
    os.mkfifo(pipe := tmp_path / "pipe")
    waking = api.submit(f"read line < {pipe}; {BUSY}")
    node = api.create_node("dev", "h100-1")
    assert eventually(lambda: api.job(waking).get("idle")).keys() == {"since"}
    eventually(lambda: "idle since" in api.node(node).get("healthDescription", ""))
    assert "idle" not in api.job(busy)
    assert ["idleSince" in device for device in api.devices().values()] == [False, True, True, False]
    assert "idle for" in server.cli("queue").stdout
    assert [event["reason"] for event in api.events(node) if event["type"] == "NODE_IDLE"] == ["FLAGGED"]
    pipe.write_text("wake up\n")
    api.submit(BUSY, node=node["name"])
    eventually(lambda: "idle" not in api.job(waking) and "healthDescription" not in api.node(node))


def test_a_pool_can_warn_and_then_reclaim(make_server, new_database_url):
    config = QUICKLY + 'reclaim_idle_after = "1.5s"'
    api = make_server("h100-4", config=config, database_url=new_database_url()).start().api
    spared = [api.submit(BUSY), api.submit("sleep 600", 0)]
    idle = api.submit("sleep 600", maxRetries=3)
    node = api.create_node("dev", "h100-1", scripts={"shutdown": "echo bye"})
    ended = api.wait(idle, "FAILED")
    assert (ended["error"]["reason"], ended["attempt"]) == ("IDLE", 1)
    assert "Unless it uses them, it will be stopped at" in api.logs(idle)
    assert "had been idle" in api.until_node(node, "STOPPED")["healthDescription"]
    assert api.get(f"/v1/{node['name']}/logs", script="shutdown") == "bye\n"
    assert [api.job(job)["state"] for job in spared] == ["RUNNING"] * 2


def test_history_is_bounded_and_holds_means():
    history = History(span=POINTS)
    for half_seconds in range(4 * POINTS):
        history.add(half_seconds * 500_000, Reading(utilization=half_seconds))
    now = 2 * POINTS * 10**6 - 1
    points = list(history.points(0, now))
    assert (len(points), points[0]) == (POINTS, (POINTS * 10**6, {"utilization": 2 * POINTS + 0.5}))
    assert len(list(history.points(now - 10**6, now))) == 2
    assert list(history.points(0, 2 * now)) == []


def test_metrics_cover_devices_the_queue_and_requests(api):
    api.until(api.submit("sleep 600", pool="one"), "RUNNING")
    api.submit("true", pool="one")
    api.send("GET", "/invented/by/a/caller")
    families = text_string_to_metric_families(api.get("/metrics"))
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        return next(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    assert [value("corral_jobs", pool="one", state=state) for state in ("QUEUED", "RUNNING")] == [1, 1]
    assert (value("corral_free_slots", pool="one"), value("corral_slots", pool="gpus")) == (0, 18)
    assert value("corral_device_allocated", device="sim-cpu-1-0-cpu0", model="CPU (simulated)") == 1
    submissions = {"method": "POST", "route": "/v1/projects/{project}/jobs", "status": "200"}
    assert value("corral_request_duration_seconds_count", **submissions) >= 2
    assert not any("invented" in str(each.labels) for each in samples)
