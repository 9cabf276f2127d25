"""Reports of device time and disk space."""

import csv
import json
import re
from datetime import UTC, datetime

import pytest

from app.scheduler.requests import DAY
from app.store.repositories.usage import Charges, Payer
from tests.harness.waiting import eventually


def hours(job, start, end):
    return (datetime.fromisoformat(job[end]) - datetime.fromisoformat(job[start])).total_seconds() / 3600


def test_device_hours_idleness_and_waits_by_account(make_server, new_database_url, gate):
    server = make_server("h100-2", config='[devices]\nstats_interval = "0.1s"', database_url=new_database_url()).start()
    api = server.api
    ann, bob = api.new_account("ann", project="vision"), api.new_account("bob", project="speech")
    idle = ann.submit("sleep 600", 2)
    busy = bob.submit("while :; do :; done")

    def row(client):
        return next(iter(client.get("/v1/usage")["usage"]), {})

    eventually(lambda: row(ann).get("deviceHours", 0) > 2 / 3600)
    idle = ann.wait(ann.act(idle, "cancel"))
    eventually(lambda: row(bob).get("idleShare", 1) < 0.1)
    busy = bob.wait(bob.act(busy, "cancel"))
    server.stop()
    api = server.start().api

    anns, bobs = json.loads(server.cli("usage", "--json", "--project", "-").stdout)["usage"]
    assert (anns["account"], anns["project"], anns["idleShare"], bobs["idleShare"] < 0.5) == (
        ann.account,
        "vision",
        1,
        True,
    )
    assert anns["deviceHours"] == pytest.approx(2 * hours(idle, "startTime", "endTime"), rel=0.2)
    assert (bobs["starts"], bobs["waitHours"]) == (1, pytest.approx(hours(busy, "createTime", "startTime")))
    assert [row["account"] for row in ann.get("/v1/usage")["usage"]] == [ann.account]
    (total,) = csv.DictReader(server.cli("usage", "--csv", "--by", "day", "--project", "-").stdout.splitlines())
    assert (total["day"], total["starts"]) == (f"{datetime.now(UTC):%Y-%m-%d}", "2")
    assert "100%" in server.cli("usage", "--project", "vision").stdout
    assert api.get("/v1/usage", endDate="2001-01-01")["usage"] == []
    for query in (
        {"groupBy": "user"},
        {"startDate": "yesterday"},
        {"startDate": "2002-01-01", "endDate": "2001-01-01"},
    ):
        api.refused("INVALID_ARGUMENT", "GET", "/v1/usage", **query)
    assert "which is today" in api.refused("INVALID_ARGUMENT", "GET", "/v1/usage", startDate="2999-01-01")
    assert server.cli("project", "update", "vision", "--max-slots", "16").stdout.split()[-2:] == ["vision", "16"]


def test_use_is_split_at_midnight():
    charges = Charges()
    charges.add_use(Payer("local", "ann", "p"), 2, DAY - 10**6, 2 * DAY + 3 * 10**6)
    assert [row["device_seconds"] for row in charges.rows.values()] == [2, 2 * 86400, 6]


def test_disk_use_by_account_and_deleting_by_filter(make_server, new_database_url):
    server = make_server("cpu-2", database_url=new_database_url()).start()
    api, ann, bob = server.api, server.api.new_account("ann"), server.api.new_account("bob", project="other")
    fill = "head -c 1048576 /dev/urandom | tee file; ln -s /usr link"
    failed, kept, fine = (ann.submit(f"{fill}; exit {code}", keep=code == 2) for code in (1, 2, 0))
    others = [api.submit("exit 1"), bob.submit(fill)]
    for job in (failed, kept, fine, *others):
        api.wait(job)

    def mebibytes(client):
        return {row["account"]: row["bytes"] >> 20 for row in client.get("/v1/usage/disk")["disk"]}

    assert (mebibytes(api), mebibytes(bob)) == ({"admin": 0, ann.account: 6, bob.account: 2}, {bob.account: 2})
    assert re.search(rf"{ann.account} +demo +6\.\d+ MiB", server.cli("usage").stdout)
    rows = csv.DictReader(server.cli("usage", "--csv").stdout.splitlines())
    assert {row["account"]: row["osUser"] for row in rows} == {"admin": "", ann.account: "nobody"}

    def delete(*options, expect=0):
        return server.cli("delete", *options, env={"CORRAL_TOKEN": ann.token["token"]}, expect=expect)

    assert "name the jobs" in delete("--filter", " ", expect=1).stderr
    assert delete("--filter", "state = FAILED", "--dry-run").stdout.startswith(f"would delete job {failed['id']} ")
    done = delete("--filter", "state = FAILED")
    assert (done.stdout, f"--keep: {kept['id']}" in done.stderr) == (f"job {failed['id']} deleted\n", True)
    assert mebibytes(api)[ann.account] == 4


def test_usage_by_month(make_server, new_database_url):
    server = make_server("cpu-1", database_url=new_database_url()).start()
    server.stop()
    for date in ("2023-03-31", "2023-04-01", "2024-01-31", "2024-02-01", "2024-02-29", "2024-03-01"):
        day = (datetime.fromisoformat(date) - datetime.fromisoformat("1970-01-01")).days
        server.sql(f"INSERT INTO usage VALUES ({day}, 'local', 'ann', 'demo', 3600, 0, 1, 0, 0, 0)")
        server.sql(f"INSERT INTO outside_usage VALUES ({day}, 'bob', 7200)")
    report = server.start().api.get("/v1/usage", groupBy="month", endDate="2024-03-15")
    months = {row["month"]: row["deviceHours"] for row in report["usage"]}
    assert months == {"2023-04": 1, "2024-01": 1, "2024-02": 2, "2024-03": 1}
    february = ("usage", "--by", "month,account", "--since", "2024-02", "--until", "2024-02", "--project", "-")
    rows = csv.DictReader(server.cli(*february, "--csv").stdout.splitlines())
    assert [(row["month"], float(row["deviceHours"])) for row in rows] == [("2024-02", 2), ("2024-02", 4)]
    assert re.search(r"bob +2024-02 +4.00", server.cli(*february).stdout)
