"""Backfill, preemption, reasons and changes, with real tasks."""

import json
from datetime import datetime, timedelta

import pytest

from tests.harness.waiting import eventually, lines_of

A100 = {"pool": "gpus", "hosts": ["sim-a100-2-0"]}
ASK_WHY = """
why() { cat $CORRAL_STOP_FILE; curl -s -H "Authorization: Bearer $CORRAL_TASK_TOKEN" $CORRAL_URL/v1/self; exit 0; }
trap why TERM
echo up
[ $CORRAL_ATTEMPT = 2 ] || { sleep 600 & wait; }"""


def patch(api, job, body, **query):
    return api.call("PATCH", f"/v1/{job['name']}", body, **query)


def moment(text):
    return datetime.fromisoformat(text)


def test_advice_can_be_followed_and_the_reservation_holds(server):
    api = server.api
    first = api.until(api.submit("sleep 600", timeLimit="1h", **A100), "RUNNING")
    large, small = api.submit("true", 2, timeLimit="10m", **A100), api.submit("sleep 600", **A100)
    eventually(lambda: "estimatedStartTime" in api.job(small)["waiting"])
    waiting = api.job(large)["waiting"]
    assert (waiting["reason"], waiting["blockedBy"], waiting["jobsAhead"]) == ("RESOURCES", [first["name"]], 0)
    assert moment(waiting["estimatedStartTime"]) == moment(first["startTime"]) + timedelta(hours=1)
    assert api.devices()["sim-a100-2-0-gpu1"]["reservedFor"] == large["name"]
    waiting = api.job(small)["waiting"]
    assert (waiting["reason"], waiting["blockedBy"], waiting["jobsAhead"]) == ("PRIORITY", [large["name"]], 1)
    assert moment(waiting["estimatedStartTime"]) == moment(first["startTime"]) + timedelta(minutes=70)

    said = server.cli("why", small["id"]).stdout
    assert f"is waiting behind 1 other. What it needs is kept for job {large['id']}" in said
    assert "It should start in 1h" in said
    assert f"corral update {small['id']} --preemptible" in said
    advice = next(line.split()[1:] for line in said.splitlines() if "--time-limit" in line)
    server.cli(*advice)
    assert api.until(small, "RUNNING")["backfilled"]
    assert "backfill" in server.cli("queue").stdout


@pytest.mark.usefixtures("curl")
def test_a_preempted_task_can_tell_and_spends_no_retry(api):
    victim = api.submit(ASK_WHY, pool="one", preemptible=True, requeue=False)
    api.until_logged(victim, "up")
    later = api.submit("true", pool="one")
    urgent = api.wait(api.submit("true", pool="one", priority=1), "SUCCEEDED")
    ended = api.wait(victim, "SUCCEEDED")
    assert urgent["endTime"] <= ended["startTime"] < api.wait(later)["startTime"]
    _, reason, own_task = api.logs(victim, attempt=1, stream="stdout").splitlines()
    assert (ended["attempt"], reason, json.loads(own_task)["stopReason"]) == (2, "PREEMPTED", "PREEMPTED")
    assert any(urgent["name"] in event["message"] for event in api.events(victim))

    timed_out = api.wait(api.submit(ASK_WHY, timeLimit="0.5s"), "FAILED")
    _, reason, own_task = api.logs(timed_out, stream="stdout").splitlines()
    assert (reason, json.loads(own_task)["stopReason"]) == ("TIME_LIMIT", "TIME_LIMIT")


def test_preemptible_backfill_gives_way_to_the_reservation_also_after_a_restart(make_server, new_database_url, gate):
    server = make_server("cpu-2", database_url=new_database_url()).start()
    api = server.api
    api.until(api.submit(gate.wait), "RUNNING")
    large = api.submit("true", 2)
    backfill = api.until(api.submit("sleep 600", preemptible=True), "RUNNING")
    server.kill()
    api = server.start().api
    assert api.job(backfill)["attempt"] == 1
    gate.open()
    api.wait(large, "SUCCEEDED")
    assert api.until(backfill, "RUNNING")["attempt"] == 2


def test_a_spot_node_is_preempted_and_can_start_again(api):
    node = api.create_node(
        "spot", "cpu-1", "one", schedulingConfig={"spot": True}, scripts={"shutdown": "cat $CORRAL_STOP_FILE; echo bye"}
    )
    guest = api.until(api.submit("sleep 600", node=node["name"]), "RUNNING")
    job = api.wait(api.submit("true", pool="one"), "SUCCEEDED")
    assert job["name"] in api.until_node(node, "PREEMPTED")["healthDescription"]
    assert "was preempted" in api.wait(guest, "FAILED")["error"]["message"]
    assert "bye" in api.get(f"/v1/{node['name']}/logs", script="shutdown")
    assert api.change(node, "start")["state"] == "READY"
    assert api.create_node("firm", "cpu-1", "one")["state"] == "READY"
    assert api.node(node)["state"] == "PREEMPTED"
    assert api.settle(api.operate(node, "start"))["error"]["code"] == 8


def test_every_field_can_be_changed_without_losing_ones_place(api):
    api.until(api.submit("sleep 600", pool="one"), "RUNNING")
    job = api.submit(
        "true", pool="one", priority=5, preemptible=True, timeLimit="1h", labels={"a": "1"}, array={"size": 2}
    )
    api.submit("true", pool="one")
    body = {"priority": 0, "weight": 2.5, "preemptible": False, "timeLimit": None, "labels": {"b": "2"}}
    changed = patch(api, job, {**body, "array": {"parallelism": 1}, "resources": {"memory": "1Gi"}})
    assert {name: changed.get(name) for name in body} == body
    assert (changed["array"], changed["resources"]) == ({"size": 2, "parallelism": 1}, {"slots": 1, "memory": "1Gi"})
    assert api.job(job)["waiting"]["jobsAhead"] == 0

    echoed = patch(
        api, job, api.job(job) | {"priority": 7, "weight": 9, "labels": {"c": "3"}}, updateMask="priority,labels.c"
    )
    assert (echoed["priority"], echoed["weight"], echoed["labels"]) == (7, 2.5, {"b": "2", "c": "3"})
    assert patch(api, job, api.job(job) | {"priority": 8})["priority"] == 8
    patch(api, job, {"pool": "gpus", "resources": {"slots": 8}})
    assert len(api.tasks(api.wait(job, "SUCCEEDED"))[0]["deviceIds"]) == 8
    assert patch(api, job, {"labels": {}})["labels"] == {}
    api.refused("FAILED_PRECONDITION", "PATCH", f"/v1/{job['name']}", {"priority": 1})


@pytest.mark.parametrize(
    ("body", "field"),
    [
        *(({"weight": weight}, "weight") for weight in (0, -1, "NaN", "Infinity", True)),
        ({"priority": 1001}, "priority"),
        ({"pool": "gpu"}, "pool"),
        ({"resources": {"slots": 2}}, "resources"),
        ({"array": {"parallelism": 2}}, "array.parallelism"),
        ({"array": {"size": 2}}, "array.size"),
        ({"command": "other"}, "command"),
        ({"priorty": 1}, "priorty"),
        ({"timeLimit": "0s"}, "timeLimit"),
    ],
)
def test_a_bad_change_changes_nothing(api, body, field):
    api.until(api.submit("sleep 600", pool="one"), "RUNNING")
    before = api.job(api.submit("true", pool="one"))
    assert api.refused("INVALID_ARGUMENT", "PATCH", f"/v1/{before['name']}", {"labels": {"a": "b"}, **body}).startswith(
        field
    )
    assert api.job(before) | {"waiting": None} == before | {"waiting": None}


def test_a_running_job_takes_a_new_time_limit_and_a_new_pool(api, gate):
    with_more = api.submit(gate.wait, timeLimit="3s")
    patch(api, with_more, {"timeLimit": "1h"})
    with_less = api.until(api.submit("sleep 600"), "RUNNING")
    api.refused("FAILED_PRECONDITION", "PATCH", f"/v1/{with_less['name']}", {"resources": {"slots": 2}})
    patch(api, with_less, {"timeLimit": "3.5s"})
    assert api.wait(with_less, "FAILED")["error"]["reason"] == "TIME_LIMIT"
    patch(api, with_more, {"pool": "one"})
    eventually(lambda: api.holders() == {"sim-cpu-1-0-cpu0": with_more["name"]})
    gate.open()
    assert api.wait(with_more, "SUCCEEDED")["attempt"] == 2


def test_a_pools_limits_and_its_pause_which_survives_a_restart(make_server, new_database_url):
    config = '[pools.local]\ndefault_time_limit = "1h"\nmax_time_limit = "2h"\nmax_node_time = "1s"'
    server = make_server("cpu-2", config=config, database_url=new_database_url()).start()
    node = server.api.create_node("dev", "cpu-1")
    assert "longest time" in server.api.until_node(node, "STOPPED")["healthDescription"]
    server.cli("pool", "pause", "local")
    job = server.api.submit("true")
    server.kill()
    api = server.start().api
    assert (job["timeLimit"], api.job(job)["waiting"]["reason"]) == ("3600s", "PAUSED")
    assert "PAUSED" in server.cli("pool", "list").stdout
    assert "at most 7200s" in api.refused("INVALID_ARGUMENT", "POST", api.jobs, {"command": "true", "timeLimit": "3h"})
    api.refused("INVALID_ARGUMENT", "PATCH", f"/v1/{job['name']}", {"timeLimit": "3h"})
    assert "paused" in api.settle(api.operate(node, "start"))["error"]["message"]
    api.refused("NOT_FOUND", "POST", "/v1/pools/other:pause")
    assert api.post("/v1/pools/local:resume")["paused"] is False
    api.wait(job, "SUCCEEDED")


def test_under_fair_share_weights_divide_the_pool(make_server):
    api = make_server("cpu-4", config='[pools.local]\npolicy = "fair_share"').start().api
    light = api.submit("sleep 600", array={"size": 9}, preemptible=True)
    eventually(lambda: api.job(light)["arrayStatus"]["running"] == 4)
    heavy = api.submit("sleep 600", array={"size": 9}, preemptible=True, weight=3)
    eventually(lambda: [api.job(job)["arrayStatus"]["running"] for job in (light, heavy)] == [1, 3])


def test_a_job_that_has_finished_is_not_run_again_by_a_move(api, tmp_path):
    leftover = "(trap '' TERM; touch ready; exec sleep 600) & until [ -e ready ]; do sleep 0.01; done"
    job = api.submit(f"echo ran >> {tmp_path}/runs; {leftover}")
    eventually(lambda: [task.get("exitCode") for task in api.tasks(job)] == [0])
    patch(api, job, {"pool": "gpus"})
    assert (api.wait(job, "SUCCEEDED")["attempt"], lines_of(tmp_path / "runs")) == (1, ["ran"])


def test_a_preempted_attempt_says_so(server, api):
    victim = api.submit("trap 'exit 0' TERM; echo up; sleep 600 & wait", pool="one", preemptible=True)
    api.until_logged(victim, "up")
    api.wait(api.submit("true", pool="one", priority=1), "SUCCEEDED")
    assert api.tasks(victim)[0]["stopReason"] == "PREEMPTED"
    assert "STOPPED (PREEMPTED)" in server.cli("show", victim["id"]).stdout
    api.until(victim, "RUNNING")


def test_a_node_has_the_pools_time_limit_unless_nodes_have_their_own(make_server):
    config = '[pools.local]\nmax_time_limit = "1s"\n[pools.free]\nmax_time_limit = "1s"\nmax_node_time = "forever"'
    api = make_server("v4-8", "v4-8@free", config=config).start().api
    free, limited = api.create_node("free", pool="free"), api.create_node("limited")
    api.until_node(limited, "STOPPED")
    assert api.node(free)["state"] == "READY"
    assert [api.get(f"/v1/pools/{name}").get("maxNodeTime") for name in ("local", "free")] == ["1s", None]


def test_why_advises_a_higher_priority_only_behind_other_jobs(server, api):
    api.until(api.submit("sleep 600", pool="one"), "RUNNING")
    first, second = (api.submit("true", pool="one") for _ in range(2))
    assert "first in line" in server.cli("why", first["id"]).stdout
    assert f"corral update {second['id']} --priority" in server.cli("why", second["id"]).stdout
