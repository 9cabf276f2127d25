"""Each bad request gets a 4xx that names its field, and changes nothing."""

import json

import pytest

NODE = {"acceleratorType": "v4-8", "runtimeVersion": "host"}

BAD_BODIES = {
    b"{": "not valid JSON",
    b"[]": "JSON object",
    b"null": "JSON object",
    b'{"labels": NaN}': "NaN",
    b'{"labels": {}, "labels": {}}': "'labels' is given twice",
    b'{"labels": "\xff"}': "UTF-8",
    b'{"labels": "\xed\xa0\x80"}': "UTF-8",
    b'{"labels": "\0"}': "not valid JSON",
    b'{"labels": ' + b"9" * 5000 + b"}": "not valid JSON",
    b'{"labels":' * 65 + b"1" + b"}" * 65: "limits.body_nesting",
    b"[" * 100_000: "limits.body_nesting",
    b'{"labels": "' + b"x" * 2**21 + b'"}': "limits.body_size",
}
BAD_JOBS = [
    ({"command": None}, "command: is required"),
    ({"command": []}, "command:"),
    ({"command": " "}, "command:"),
    ({"command": ["echo", 1]}, "command:"),
    ({"command": ["echo", "a\0b"]}, "command[1]: holds a NUL"),
    ({"displayName": "\ud800"}, "displayName: is not valid Unicode"),
    ({"displayName": 5}, "displayName:"),
    ({"env": {"A\0": "b"}}, "env['A\\x00']"),
    ({"env": {"\udfff": "b"}}, "env['\\udfff']"),
    ({"env": {"A=B": "c"}}, "env['A=B']"),
    ({"env": {"A": 1}}, "env.A:"),
    ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "env.CUDA_VISIBLE_DEVICES: is set by Corral"),
    ({"secrets": {"A": "\0"}}, "secrets.A:"),
    ({"secrets": {"A": "1"}, "env": {"A": "2"}}, "secrets:"),
    ({"labels": {'a"b': "c"}}, "labels["),
    ({"replicass": 2}, "replicass: unknown field; did you mean 'replicas'?"),
    ({"resources": {"slot": 2}}, "resources.slot: unknown field; did you mean 'slots'?"),
    ({"resources": 2}, "resources: should be an object"),
    ({"resources": {"slots": -1}}, "resources.slots:"),
    ({"resources": {"slots": 1.5}}, "resources.slots:"),
    ({"resources": {"slots": True}}, "resources.slots:"),
    ({"resources": {"slots": 10**30}}, "resources.slots:"),
    ({"resources": {"cpus": "inf"}}, "resources.cpus:"),
    ({"resources": {"cpus": 10**400}}, "resources.cpus:"),
    ({"resources": {"memory": "lots"}}, "resources.memory:"),
    ({"resources": {"memory": "99999999Pi"}}, "resources.memory:"),
    ({"resources": {"filter": "memory >"}}, "resources.filter:"),
    ({"replicas": 0}, "replicas:"),
    ({"replicas": 5000, "resources": {"slots": 0}}, "limits.gang_tasks"),
    ({"priority": 1001}, "priority:"),
    ({"weight": 0}, "weight:"),
    ({"requeue": "no"}, "requeue:"),
    ({"timeLimit": 60}, "timeLimit:"),
    ({"timeLimit": "0s"}, "timeLimit:"),
    ({"timeLimit": "1s", "time_limit": "2s"}, "time_limit: is given twice"),
    ({"gracePeriod": "301s"}, "gracePeriod:"),
    ({"stopSignal": "SIGTREM"}, "stopSignal: cannot be 'SIGTREM'; did you mean 'SIGTERM'?"),
    ({"type": {}}, "type:"),
    ({"workingDirectory": "relative"}, "workingDirectory:"),
    ({"pool": "gpu"}, "pool: there is no pool 'gpu'; did you mean 'gpus'?"),
    ({"hosts": ["sim-h100-8-0"]}, "hosts:"),
    ({"node": "dev"}, "node:"),
    ({"requestId": "x" * 5000}, "requestId:"),
]
BAD_NODES = [
    ({"acceleratorType": None}, "acceleratorType: is required"),
    ({"acceleratorType": "v4-64"}, "the largest: v4-32"),
    ({"acceleratorConfig": {"type": "V4", "topology": "2x2x2"}}, "acceleratorConfig:"),
    ({"acceleratorConfig": {"type": "V4", "topology": "2x2"}}, "acceleratorConfig:"),
    ({"acceleratorConfig": {"type": 3}}, "acceleratorConfig.type:"),
    ({"runtimeVersion": None}, "runtimeVersion: is required"),
    ({"runtimeVersion": "hots"}, "did you mean 'host'?"),
    ({"description": "x" * 513}, "description:"),
    ({"description": "\0"}, "description:"),
    ({"metadata": {"startup-script": "\ud83d"}}, "metadata.startup-script:"),
    ({"labels": {"Team": "x"}}, "labels.Team:"),
    ({"labels": {"team": "X"}}, "labels.team:"),
    ({"labels": {f"k{n}": "" for n in range(65)}}, "labels:"),
    ({"tags": ["Not A Tag"]}, "tags[0]:"),
    ({"tags": "web"}, "tags:"),
    ({"cidrBlock": "10.0.0.0/28"}, "cidrBlock:"),
    ({"cidrBlock": "10.0.0.1/29"}, "cidrBlock:"),
    ({"cidrBlock": "::/29"}, "cidrBlock:"),
    ({"networkConfig": {"network": "a b"}}, "networkConfig.network:"),
    ({"serviceAccount": {"email": "nobody"}}, "serviceAccount.email:"),
    ({"schedulingConfig": {"spot": "yes"}}, "schedulingConfig.spot:"),
    ({"shieldedInstanceConfig": {"secureBoot": True}}, "did you mean 'enableSecureBoot'?"),
    ({"dataDisks": [{}]}, "dataDisks[0].sourceDisk:"),
    ({"dataDisks": [{"sourceDisk": "../../etc"}]}, "dataDisks[0].sourceDisk:"),
    ({"dataDisks": [{"sourceDisk": "projects/other/zones/z/disks/d"}]}, "dataDisks[0].sourceDisk:"),
    ({"dataDisks": [{"sourceDisk": "d"}, {"sourceDisk": "d"}]}, "dataDisks[1]:"),
    ({"dataDisks": [{"sourceDisk": "d", "mode": True}]}, "dataDisks[0].mode:"),
]
BAD_QUERIES = [
    ("pageSize=-1", "pageSize"),
    ("pageSize=many", "pageSize"),
    ("pageToken=nonsense", "pageToken"),
    ("pageToken=%C3%A9", "pageToken"),
    ("pageToken=%00", "pageToken"),
    ("pagesize=1", "pagesize"),
    ("filter=colour%3Dred", "filter"),
    ("filter=name%3D%ED%A0%80", "filter"),
    ("filter=name%3D%00", "filter"),
    ("orderBy=colour", "orderBy"),
    ("orderBy=name+sideways", "orderBy"),
]


@pytest.fixture
def refuse(api):
    """Also checks, at the end, that nothing was stored."""

    def stored():
        return api.get("/v1/events", orderBy="id desc", pageSize=1), api.get("/v1/projects/-/disks")

    before = stored()
    yield lambda *request, **options: api.refused("INVALID_ARGUMENT", *request, **options)
    assert stored() == before


def test_bad_json(api, refuse):
    for path in (api.jobs, api.location() + "/nodes"):
        for content, expected in BAD_BODIES.items():
            assert expected in refuse("POST", path, content=content)


def test_an_oversized_body_with_no_declared_length(api, refuse):
    assert "limits.body_size" in refuse("POST", api.jobs, content=(b" " * 2**16 for _ in range(40)))


def test_bad_jobs(api, refuse):
    for fields, expected in BAD_JOBS:
        assert expected in refuse("POST", api.jobs, {"command": "true", **fields})


@pytest.mark.parametrize("version", ["v2", "v2alpha1"])
def test_bad_nodes(api, refuse, version):
    for fields, expected in BAD_NODES:
        assert expected in refuse("POST", api.location(version=version) + "/nodes", NODE | fields, nodeId="n")


def test_bad_names(api, refuse):
    for node_id in ("Upper", "1st", "a_b", "a-", "a/b", "a\n", "\0", "x" * 129):
        assert refuse("POST", api.location() + "/nodes", NODE, nodeId=node_id).startswith("nodeId:")
    for project in ("-", "A", "a%20b", "%00", "%ED%A0%80", "x" * 64):
        assert refuse("POST", f"/v1/projects/{project}/jobs", {"command": "true"}).startswith("project:")
    for job in ("x", "-1", "9" * 30, "%D9%A1"):
        assert refuse("GET", f"{api.jobs}/{job}").startswith("job:")
    assert refuse("GET", api.location() + "/operations/%00").startswith("operation:")
    assert "local, gpus, one" in api.refused("NOT_FOUND", "POST", api.location("mars") + "/nodes", NODE)
    api.refused("NOT_FOUND", "GET", "/v3/anything")
    assert api.send("PUT", api.jobs).status_code == 405


def test_bad_queries(api, refuse):
    lists = [api.location() + name for name in ("/nodes", "/operations", "/acceleratorTypes", "/runtimeVersions")]
    for path in (api.jobs, *lists):
        for query, field in BAD_QUERIES:
            assert refuse("GET", f"{path}?{query}").startswith(f"{field}:")
    assert "did you mean 'validateOnly'" in refuse("POST", api.jobs, {"command": "true"}, validateonly="true")


def test_an_error_carries_googles_details(api):
    info, violations = api.send("POST", api.jobs, {}).json()["error"]["details"]
    assert info == {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "INVALID_ARGUMENT",
        "domain": "corral",
    }
    assert violations["fieldViolations"][0]["field"] == "command"


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain", "multipart/form-data"])
def test_a_body_is_json_whatever_its_type_and_odd_text_survives(api, content_type):
    name = "😀 \\u0000 <b>'; --"
    content = b"\xef\xbb\xbf" + json.dumps({"command": "true", "displayName": name, "pool": None}).encode()
    assert api.job(api.post(api.jobs, content=content, headers={"Content-Type": content_type}))["displayName"] == name
