"""Records this version as a release that later ones are held to: its API, a data folder, and what it said of that."""

import argparse
import contextlib
import gzip
import io
import json
import tarfile
import tempfile
from pathlib import Path

from app.store.models import metadata
from tests.harness.api import DOCUMENT, Api
from tests.harness.server import Server
from tests.harness.waiting import eventually

HOSTS = ("4xv4-8", "h100-4@gpus")
CONFIG = '[limits]\nretention = "forever"\n'
_HOLDS_ON = 'echo "$KEY $CORRAL_ATTEMPT"; [ $CORRAL_ATTEMPT != 1 ] || exec sleep 600'
_SETS_AN_ATTRIBUTE = 'curl -sXPUT -H "Authorization: Bearer $CORRAL_TASK_TOKEN" -d c $CORRAL_URL/v1/self/attributes/a/b'
_REPORTS = 'curl -sXPUT -H "Authorization: Bearer $CORRAL_TASK_TOKEN" $CORRAL_URL/v1/self/metrics -d'
_SHARE = {"pool": "gpus", "resources": {"deviceMemory": "20Gi"}}
_OF_THE_MACHINE = {"url", "server.lock", "socket", "lock", "log"}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.releases", description=__doc__)
    parser.add_argument("number", type=int, help="the format version")
    target = Path(__file__).with_name(str(parser.parse_args().number))
    if target.exists():
        parser.error(f"{target} exists, and a release is never rewritten; take the next number")
    with tempfile.TemporaryDirectory(prefix="corral-release-") as folder:
        server = Server(Path(folder) / "data", *HOSTS, config=CONFIG, env={"PATH": "/usr/bin:/bin"})
        with contextlib.closing(server.start()):
            record = _use(server.api)
            server.stop()
            _add_passing_rows(server)
            empty = [name for name in metadata.tables if not server.sql(f"SELECT 1 FROM {name}")]
            assert not empty, f"nothing here fills {empty}"
            target.mkdir()
            with tarfile.open(target / "data.tar.xz", "w:xz") as archive:
                archive.add(server.folder, ".", filter=_portable)
    (target / "record.json").write_text(json.dumps(record, indent=1) + "\n")
    (target / "openapi.json.gz").write_bytes(gzip.compress(json.dumps(DOCUMENT).encode(), mtime=0))


def _use(api):
    """`replies` are about what has come to rest. `outputs` are what unfinished jobs will have said in the end."""
    token = _accounts(api)
    api.call("PATCH", "/v1/projects/demo", {"maxSlots": 64})
    paths = ["/v1/accounts", "/v1/accounts/reader/tokens", "/v1/projects", *_ended_jobs(api), *_nodes(api)]
    outputs = _unfinished_jobs(api)
    booking = {"pool": "gpus", "slots": 1, "startTime": "2099-01-01T00:00:00Z", "endTime": "2099-01-02T00:00:00Z"}
    api.post("/v1/reservations", {**booking, "accounts": ["reader"]}, reservationId="booked")
    paths.append("/v1/reservations")
    api.post("/v1/pools/gpus:pause")
    host = next(each for each in api.get("/v1/hosts")["hosts"] if each["pool"] == "gpus")
    api.post(f"/v1/{host['name']}:drain", {"reason": "new fans"})
    paths.append(f"/v1/events?filter=id<={api.get(api.jobs)['lastEventId']}")
    reader = Api(api.http.base_url, token)
    assert reader.get("/v1/me")["projects"] == {"demo": "VIEWER"}
    return {"hosts": HOSTS, "token": token, "outputs": outputs, "replies": {path: api.get(path) for path in paths}}


def _accounts(api):
    """Returns the token of one that may read the jobs."""
    settings = {"maxSlots": 8, "maxDisk": "1Gi", "email": "reader@example.org", "notify": {"on": ["FAIL"]}}
    api.post("/v1/accounts", {"projects": {"demo": "VIEWER"}, **settings}, accountId="reader")
    api.post("/v1/accounts", {}, accountId="deleted")
    api.call("DELETE", "/v1/accounts/deleted")
    api.post("/v1/me:signIn", {"code": api.post("/v1/me:createSignInLink")["url"].rpartition("/")[2]})
    return api.post("/v1/accounts/reader/tokens", {"description": "kept"})["token"]


def _ended_jobs(api):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        (header := tarfile.TarInfo("note")).size = 9
        archive.addfile(header, io.BytesIO(b"uploaded\n"))
    upload = api.call("POST", "/v1/projects/demo/uploads", content=packed.getvalue())["name"]
    full = {"displayName": "é 猫", "labels": {"team": "vision"}, "env": {"A": "b"}, "secrets": {"KEY": "sealed"}}
    limits = {"priority": 3, "timeLimit": "1h", "preemptible": True, "upload": upload}
    jobs = [
        api.submit("cat note | tee $CORRAL_OUTPUT_DIR/result; echo warned >&2", 2, **full, **limits),
        api.submit("echo failing; exit 3", maxRetries=1),
        api.submit(
            "echo $CORRAL_ARRAY_INPUT; exit $CORRAL_ARRAY_INDEX", array={"inputs": ["a", "b"], "minSuccesses": 1}
        ),
        api.submit("echo $RANK", plugin={"type": "pytorch", "custom": {"workers": 1}}),
        api.submit("exit $CORRAL_ARRAY_INDEX", array={"size": 2, "minSuccessRatio": 0.5, "failFast": True}),
        api.submit("echo shared", **_SHARE),
        api.act(api.submit("sleep 600"), "cancel"),
        api.post(api.jobs, {"command": ["/no/such/program"]}, requestId="once"),
    ]
    jobs.append(api.submit(f"{_REPORTS} '{{\"loss\": '{{rate}}'}}'", array={"grid": {"rate": [0.5, 2]}}))
    paths = [f"/v1/{api.wait(job)['name']}{part}" for job in jobs for part in ("", "/tasks", "/logs", "/results")]
    return [*paths, f"/v1/{jobs[0]['name']}/files/result", f"/v1/{upload}", f"{api.jobs}?filter=labels.team=vision"]


def _nodes(api):
    scripts = {"startup": f"echo kept > $CORRAL_DISKS_DIR/data/file; {_SETS_AN_ATTRIBUTE}; echo started"}
    node = api.create_node("stopped", scripts=scripts, dataDisks=[{"sourceDisk": "data"}], labels={"a": "b"})
    api.until_script(node)
    api.create_node("ready")
    api.change(node, "stop")
    assert "error" in api.settle(api.begin_create("refused", "v4-32"))
    later = {
        "tpu": {"nodeSpec": [{"node": {"acceleratorType": "v4-8", "runtimeVersion": "host"}, "nodeId": "later"}]},
        "queueingPolicy": {"validAfterTime": "2099-01-01T00:00:00Z"},
    }
    api.post(queued := api.location() + "/queuedResources", later, queuedResourceId="later")
    operations = [f"/v2/{each['name']}" for each in api.get(api.location() + "/operations")["operations"]]
    return [f"/v2/{node['name']}", f"/v1/{node['name']}/logs", "/v1/projects/demo/disks", queued, *operations]


def _unfinished_jobs(api):
    running = api.submit(_HOLDS_ON, secrets={"KEY": "sealed"})
    api.until_logged(running, "sealed 1")
    eventually(lambda: api.tasks(running)[0]["state"] == "RUNNING")
    api.until(api.submit("sleep 600", **_SHARE), "RUNNING")
    after = [{"job": running["id"]}]
    (source,) = api.get(api.jobs, filter="labels.team = vision")["jobs"]
    upload = source["upload"]
    deleted = api.wait(api.submit("true"))
    inputs = {"data": f"job:{source['id']}"}
    reader = api.submit("cat $CORRAL_INPUT_data/result", inputs=inputs, after=[*after, {"job": deleted["id"]}])
    api.call("DELETE", f"/v1/{deleted['name']}")
    return {
        reader["name"]: "uploaded\n",
        running["name"]: "sealed 2\n",
        api.submit("cat note", upload=upload, after=after)["name"]: "uploaded\n",
        api.submit("echo $CORRAL_ARRAY_INPUT", array={"inputs": ["c"]}, after=after)["name"]: "[0] c\n",
        api.submit("echo $SLURM_NNODES", plugin={"type": "slurm"}, after=after)["name"]: "1\n",
    }


def _add_passing_rows(server):
    """Those that last a moment, or take a second server or a process outside Corral."""
    (server.folder / "work/jobs/999").mkdir()
    server.sql("INSERT INTO discards VALUES ('jobs', 999)")
    server.sql("""INSERT INTO changes VALUES (1, 'another', '[["jobs", 1]]')""")
    server.sql("INSERT INTO notifications VALUES (1, 'team', '', 'Job 1 has succeeded', 'It ran.', 'success', 1, 1)")
    server.sql("INSERT INTO nominations VALUES ('gpus', '[]')")
    server.sql("INSERT INTO outside_usage VALUES (20000, 'nobody', 7200)")


def _portable(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name in _OF_THE_MACHINE or member.issym() else member


main()
