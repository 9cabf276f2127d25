"""Every route with every role."""

import re

from tests.harness.api import DOCUMENT, Api
from tests.harness.waiting import eventually

PEOPLE = ("outsider", "viewer", "member", "owner", "admin")
ALLOWED = {
    "open": (*PEOPLE, "task"),
    "signed": (),
    "coded": (),
    "task": ("task",),
    "anyone": PEOPLE,
    "viewers": PEOPLE[1:],
    "members": PEOPLE[2:],
    "owner": PEOPLE[3:],
    "owner alone": PEOPLE[3:4],
    "admin": PEOPLE[4:],
}
# By operation id, less the suffix of an API's version. Paths name the owner's account and work.
ROWS = {
    "open": "checkHealth checkReadiness getInfo",
    "signed": "followLink getParcel",
    "coded": "signIn",
    "task": "getOwnTask reportMetrics requeueOwnJob setProgress setAttribute getAttribute deleteAttribute",
    "anyone": """listHosts getHost getHostStats getHostHistory listPools getPool getOwnAccount listAccounts listProjects
        getUsage listEvents getMetrics getJobs getJobsV2 getJobQueueStats getMaster getMe getResourcePools getAgents
        getTimeline createSignInLink signOut getDiskUsage getTasks listAllJobs listAllClusters
        listQueue listReservations getReservation""",
    "viewers": """listJobs getJob waitJob listTasks listElements listResults getJobLogs streamJobLogs
        searchJobLogs getNodeLogs listDisks getProject listNodes
        getNode getGuestAttributes listOperations getOperation waitOperation listQueuedResources getQueuedResource
        getMaintenanceInfo getComputeProject listOwners signLogLink listLocationReservations
        listLocations getLocation listAcceleratorTypes getAcceleratorType listRuntimeVersions getRuntimeVersion
        listFiles getFile signLink getStorage listClusters getCluster listOutputFiles listRemoteLogins pollJob""",
    "members": """submitJob batchCreateJobs createNode createQueuedResource generateServiceIdentity
        createUpload getUpload createJob""",
    "owner": """updateJob cancelJob retryJob requeueJob deleteJob updateNode stopNode startNode deleteNode
        simulateMaintenanceEvent performMaintenance performQueuedMaintenance
        cancelOperation deleteOperation deleteQueuedResource resetQueuedResource deleteDisk updateJobQueue getAccount
        listTokens createToken revokeToken terminateJob cancelAccountJobs deleteUnusedUploads""",
    "owner alone": "openJob prepareSsh",
    "admin": """drainHost resumeHost resetDevice simulateFault
        pausePool resumePool createAccount updateAccount updateProject
        disableAgent enableAgent getSimulation updateSimulation resetSimulation simulatePreemption deleteAccount
        reloadConfig createReservation deleteReservation""",
}
RULES = {name: rule for rule, names in ROWS.items() for name in names.split()}
NODE = {"acceleratorType": "v4-8", "runtimeVersion": "host"}


def routes(**values):
    for path, methods in DOCUMENT["paths"].items():
        for method, operation in methods.items():
            name = re.sub("(Alpha|Determined|BatchAi)$", "", operation["operationId"])
            yield name, method.upper(), re.sub(r"\{(\w+)\}", lambda part: values.get(part[1], "1"), path)


def test_every_route_has_a_row():
    assert {name for name, _, _ in routes()} == RULES.keys()


def test_every_route_needs_a_valid_token(api):
    expired, revoked, disabled = (api.new_account(name) for name in ("expired", "revoked", "disabled"))
    brief = api.post(f"/v1/accounts/{expired.account}/tokens", {"ttl": "0.05s"})["token"]
    eventually(lambda: api.send("GET", "/v1/me", headers={"Authorization": f"Bearer {brief}"}).status_code == 401)
    api.call("DELETE", f"/v1/{revoked.token['name']}")
    api.call("PATCH", f"/v1/accounts/{disabled.account}", {"disabled": True})
    tokens = ("", "wrong", "task-1-" + "0" * 40, brief, revoked.token["token"], disabled.token["token"])
    for header in ("", f"Basic {expired.token['token']}", *(f"Bearer {token}".strip() for token in tokens)):
        for name, method, path in routes():
            if RULES[name] == "open":
                api.get(path, headers={"Authorization": header})
            elif RULES[name] == "coded":
                api.refused("UNAUTHENTICATED", method, path, {"code": header[7:]}, headers={"Authorization": header})
            elif RULES[name] == "signed":
                api.refused("PERMISSION_DENIED", method, path, headers={"Authorization": header})
            else:
                api.refused("UNAUTHENTICATED", method, path, content="{not json", headers={"Authorization": header})


def test_every_route_with_every_role(make_server, new_database_url):
    server = make_server("4xv4-8", database_url=new_database_url(), config='[nodes]\ngrace_period = "0.1s"').start()
    admin = server.api
    clients = {
        "admin": admin,
        "outsider": admin.new_account("outsider", project="elsewhere"),
        "viewer": admin.new_account("viewer", "VIEWER"),
        "member": admin.new_account("member"),
        "owner": admin.new_account("owner"),
    }
    owner = clients["owner"]
    job = owner.submit("echo $CORRAL_TASK_TOKEN; sleep 600")
    running = admin.submit("echo $CORRAL_TASK_TOKEN; sleep 600")
    clients["task"] = Api(server.url, eventually(lambda: admin.logs(running)).strip())
    operation = owner.settle(owner.begin_create("dev", dataDisks=[{"sourceDisk": "data"}]))
    owner.post(owner.location() + "/queuedResources", {"tpu": {"nodeSpec": {"node": NODE}}}, queuedResourceId="q")
    values = {
        "project": admin.project,
        "group": admin.project,
        "number": "999",
        "location": "local",
        "pool": "local",
        "job": job["id"],
        "node": "dev",
        "disk": "data",
        "queuedResource": "q",
        "operation": operation["name"].rpartition("/")[2],
        "account": owner.account,
        **dict.fromkeys(("host", "agent"), "sim-v4-8-3"),
    }
    bodies = {
        "submitJob": {"command": "true"},
        "batchCreateJobs": {"jobs": [{"command": "true"}]},
        "createNode": NODE,
        "createQueuedResource": {"tpu": {"nodeSpec": {"node": NODE}}},
        "resetDevice": {"deviceId": "sim-v4-8-3-tpu0"},
        "simulateFault": {"deviceId": "sim-v4-8-3-tpu0", "healthy": True},
        "updateJobQueue": {"updates": [{"jobId": job["id"], "weight": 2}]},
        "setProgress": 1,
        "signLink": {"path": "model"},
        "searchJobLogs": {"texts": ["error"]},
        "createJob": {},
        "createReservation": {"slots": 1, "endTime": "2001-01-01T00:00:00Z", "accounts": ["admin"]},
        **dict.fromkeys(("waitJob", "waitOperation"), {"timeout": "0s"}),  # noqa: RUF024
    }
    calls = [
        (role in ALLOWED[RULES[name]], role, name, method, path)
        for name, method, path in routes(**values)
        for role in clients
        if RULES[name] != "coded"
    ]
    last = ("resetSimulation", "cancelAccountJobs", "deleteAccount", "requeueOwnJob")
    # The refused ones first, while everything is still there to be refused.
    for allowed, role, name, method, path in sorted(calls, key=lambda call: (call[0], call[2] in last)):
        status = clients[role].send(method, path, bodies.get(name)).status_code
        unseen = (role, name) == ("outsider", "updateJobQueue")
        assert status in ((200, 204, 400, 404, 409) if allowed else (404,) if unseen else (403,)), (role, method, path)

    for name, method, path in routes(project="demo", group="demo", location="local"):
        if "/projects/" in path or "/resourceGroups/" in path:
            real, missing = (
                clients["outsider"].send(method, target, bodies.get(name))
                for target in (path, path.replace("demo", "none"))
            )
            assert (real.status_code, real.text.replace("demo", "none")) == (403, missing.text), path
    admin.post("/v1/pools/local:resume")
