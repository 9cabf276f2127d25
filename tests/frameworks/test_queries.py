import json
import os
import sys

import httpx
import pytest

from tests.harness.lab import EXAMPLES, PATIENCE, accepts, free_port
from tests.harness.tools import spark_home, tool
from tests.harness.waiting import eventually

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]


def start_trino(lab):
    prefix, port, etc = tool("trino", "java").parents[1], free_port(), lab.folder / "etc"
    (etc / "catalog").mkdir(parents=True)
    (plugins := lab.folder / "plugins").mkdir()
    for name in ("tpch", "memory"):
        (plugins / name).symlink_to(prefix / "opt/trino-server/plugin" / name)
        (etc / f"catalog/{name}.properties").write_text(f"connector.name={name}")
    url = f"http://127.0.0.1:{port}"
    (etc / "config.properties").write_text(f"http-server.http.port={port}\ndiscovery.uri={url}\nplugin.dir={plugins}")
    (etc / "node.properties").write_text(
        "node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1"
    )
    (etc / "jvm.config").write_text("-Xmx1G\n-Djdk.attach.allowAttachSelf=true")
    launcher = [sys.executable, prefix / "opt/trino-server/bin/launcher.py", "run"]
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    lab.service([*launcher, "--etc-dir", etc, "--data-dir", lab.folder / "trino"], env=env)
    eventually(lambda: accepts(port), PATIENCE)
    client = httpx.Client(base_url=url, headers={"X-Trino-User": "test"}, trust_env=False, timeout=60)
    eventually(lambda: '"starting":false' in client.get("/v1/info").text, PATIENCE)
    return url, client


def rows(lab, job, name="result"):
    lab.wait(job)
    return [json.loads(line) for line in lab.output(job, f"{name}.jsonl").splitlines()]


def test_trino(lab):
    url, trino = start_trino(lab)
    lab.start(f'[endpoints.presto.adhoc]\nurl = "{url}"\n[endpoints.presto.etl]\nurl = "{url}/"\nuser = "loader"')

    def query(statement, **custom):
        return lab.submit("presto", {"statement": statement, **custom})

    slow = query("SELECT count(DISTINCT comment) FROM tpch.sf10000.lineitem WHERE comment = 'none'")
    printed = lab.server.cli("run", "--file", EXAMPLES / "presto.json").stdout
    assert printed.startswith("regionkey\tname\n0\tAFRICA\n")
    assert printed.endswith("(5 rows, in result.csv and result.jsonl)\n")
    state = f"/v1/query/{eventually(lambda: lab.api.logs(slow, stream='stderr')).split()[1]}"
    eventually(lambda: trino.get(state).is_success, PATIENCE)
    assert trino.get(state).json()["state"] not in ("FAILED", "FINISHED")
    lab.cancel(slow)
    assert trino.get(state).json()["errorCode"]["name"] == "USER_CANCELED"
    assert os.listdir(lab.server.folder / "work/jobs" / slow["id"]) == []

    odd = query("SELECT current_user a, '=é;' a, -1.50 b, NULL c, ARRAY[1] d, nan() e; -- end", routingGroup="etl")
    assert rows(lab, odd) == [{"a": "loader", "a_2": "=é;", "b": "-1.50", "c": None, "d": [1], "e": "NaN"}]
    assert lab.output(odd, "result.csv") == "a,a_2,b,c,d,e\nloader,'=é;,-1.50,,[1],NaN\n"
    assert len(rows(lab, query("SELECT * FROM lineitem", catalog="tpch", schema="tiny"))) == 60175
    assert rows(lab, query("CREATE TABLE memory.default.one AS SELECT current_user who")) == [{"rows": 1}]
    assert rows(lab, query("TABLE memory.default.one")) == [{"who": "admin"}]
    assert "TABLE_NOT_FOUND" in lab.wait(query("TABLE memory.default.two"), "FAILED")["error"]["message"]


def test_hive(lab):
    port, python = free_port(), tool("spark", "python")
    env = {"PATH": f"{python.parent}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    command = f"""--master local[2] --conf spark.ui.enabled=false --class
        org.apache.spark.sql.hive.thriftserver.HiveThriftServer2 spark-internal
        --hiveconf hive.server2.thrift.port={port} --hiveconf hive.server2.thrift.bind.host=127.0.0.1"""
    lab.service([spark_home() / "bin/spark-submit", *command.split()], env=env, cwd=lab.folder)
    eventually(lambda: accepts(port), PATIENCE)
    lab.start(
        f'[endpoints.hive.main]\nurl = "hive://127.0.0.1:{port}"\n[endpoints.hive.away]\nurl = "hive://127.0.0.1:1"'
    )

    def query(text, cluster_label="main", tags=(), **more):
        return lab.submit(
            "hive", {"clusterLabel": cluster_label, "tags": tags, "query": {"query": text, **more}}, env=env
        )

    def server_said(text):
        return next(lab.folder.glob("service-*.log")).read_text().count(text)

    assert lab.server.cli("run", "--file", EXAMPLES / "hive.json", env=env).stdout.startswith("answer\n42\n")
    queries = [
        "CREATE TABLE t (n INT, s STRING); INSERT INTO t VALUES (1, 'a;b'), (2, NULL);",
        "SELECT * FROM t ORDER BY n",
    ]
    collection = lab.submit("hive", {"queryCollection": {"queries": [{"query": each} for each in queries]}}, env=env)
    tagged = query("SET hive.query.tag", tags=["team", "nightly"])
    assert rows(lab, collection, "result-1") == [{"n": 1, "s": "a;b"}, {"n": 2, "s": None}]
    assert rows(lab, tagged) == [{"key": "hive.query.tag", "value": "team,nightly"}]

    failed = lab.wait(query("SELECT * FROM absent", retryCount=2), "FAILED")
    assert "TABLE_OR_VIEW_NOT_FOUND" in failed["error"]["message"]
    assert lab.api.logs(failed).count("tried again") == 2
    away = lab.wait(query("SELECT 1", "away"), "FAILED")["error"]
    assert away["reason"] == "START_FAILED"
    assert "[endpoints.hive]" in away["message"]

    slow = "SELECT reflect('java.lang.Thread', 'sleep', {}L)"
    assert "timeoutSec of 2" in lab.wait(query(slow.format(30000), timeoutSec=2), "FAILED")["error"]["message"]
    assert server_said("Cancel query with") == 1
    endless = query(slow.format(600000))
    eventually(lambda: server_said("600000L"))
    lab.cancel(endless)
    assert server_said("Cancel query with") == 2
