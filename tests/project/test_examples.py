"""The examples in the OpenAPI document, each sent as it stands after the examples that create what it names."""

import json

from tests.harness.api import DOCUMENT, Api
from tests.harness.waiting import eventually

# What these take cannot be written down beforehand: a file, a secret, or something that a fresh server lacks.
NEED_MORE = {
    "createUpload": "an archive",
    "getUpload": "an archive",
    "signIn": "the code of a link",
    "followLink": "a signed link",
    "getParcel": "a signed link",
    "resetDevice": "a real GPU",
    "deleteDisk": "a node's disk",
    "openJob": "a notebook",
    "prepareSsh": "sshd on the host",
}
# The examples that must come first, by a part of the path of those that need them.
CREATORS = {
    "/default/jobs/1": "submitJob",
    "/job-queues": "submitJob",
    "/nodes/dev": "createNode",
    "/operations/latest": "createNode",
    "/queuedResources/queued-dev": "createQueuedResource",
    "/reservations/deadline": "createReservation",
    "/accounts/ann": "createAccount",
    "/tokens/latest": "createToken",
    "BatchAI/jobs/1": "createJobBatchAi",
    "/operationResults/1": "createJobBatchAi",
}
# And those that bring it into the right state.
FIRST = {
    "retryJob": "cancelJob",
    "deleteJob": "cancelJob",
    # These two answer when the job ends, which would otherwise take a minute.
    "waitJob": "cancelJob",
    "streamJobLogs": "cancelJob",
    "performMaintenanceAlpha": "drainHost",
    "performQueuedMaintenanceAlpha": "drainHost",
    "startNode": "stopNode",
    "startNodeAlpha": "stopNode",
    "getAttribute": "setAttribute",
    "deleteAttribute": "setAttribute",
}


def examples():
    for path, methods in DOCUMENT["paths"].items():
        for method, operation in methods.items():
            given = [each for each in operation.get("parameters", ()) if "example" in each]
            in_path = {each["name"]: each["example"] for each in given if each["in"] == "path"}
            query = {each["name"]: each["example"] for each in given if each["in"] == "query"}
            bodies = [each["example"] for each in operation.get("requestBody", {}).get("content", {}).values()]
            yield operation["operationId"], (method.upper(), path.format(**in_path), query, next(iter(bodies), None))


EXAMPLES = dict(examples())


class Reader:
    """Sends examples. Like the reference's page, it puts the server's own names in place of those that must differ."""

    def __init__(self, server):
        self.server = server
        self.names = {"box-1": "sim-v4-8-0", "GPU-0": "sim-v4-8-0-tpu0"}
        self.task = None

    def send(self, name):
        example = json.dumps(EXAMPLES[name])
        for written, real in self.names.items():
            example = example.replace(written, real)
        method, path, query, body = json.loads(example)
        api = self.task if path.startswith("/v1/self") else self.server.api
        return api.send(method, path, **{"content" if isinstance(body, str) else "body": body}, **query)

    def prepare(self, name):
        reply = self.send(name)
        assert reply.status_code in (200, 202), (name, reply.text)
        made = reply.json() if reply.content else {}
        kind, _, made_id = made.get("name", "").rpartition("/")
        if kind.endswith("/operations"):
            self.server.api.settle(made)
        if kind.endswith(("/operations", "/tokens")):
            self.names[f"{kind.rpartition('/')[2]}/latest"] = f"{kind.rpartition('/')[2]}/{made_id}"
        if name == "submitJob":
            self.use_job(made)
        if name == "cancelJob":
            self.server.api.wait(made)
        if name == "createQueuedResource":
            eventually(lambda: self.send("getQueuedResource").json()["state"]["state"] == "ACTIVE")

    def use_job(self, job):
        # One server serves all examples, so only its first job has the id 1.
        self.names |= {"/default/jobs/1": f"/default/jobs/{job['id']}", '"jobId": "1"': f'"jobId": "{job["id"]}"'}
        api = self.server.api
        eventually(lambda: [task["state"] for task in api.tasks(job)] == ["RUNNING"])
        eventually(lambda: api.files(job) == ["greeting.txt"])


def test_every_example_works(make_server):
    server = make_server("4xv4-8").start()
    api = server.api
    refused = {}
    for name, (method, path, _, _) in EXAMPLES.items():
        if name in NEED_MORE:
            continue
        reader = Reader(server)
        earlier = [creator for part, creator in CREATORS.items() if part in path]
        if path.startswith("/v1/self"):
            job = api.submit("echo $CORRAL_TASK_TOKEN; sleep 60")
            reader.task = Api(server.url, eventually(lambda job=job: api.logs(job)).strip())
        for each in [*earlier, FIRST.get(name)]:
            if each and each != name:
                reader.prepare(each)
        if not (reply := reader.send(name)).is_success:
            refused[name] = reply.text
        if earlier or method != "GET":
            make_fresh(api)
    assert not refused, "\n".join(f"{name}: {text}" for name, text in refused.items())


def make_fresh(api):
    api.post("/v1/pools/local/simulation:reset")
    api.post("/v1/pools/local:resume")
    api.post("/v1/hosts/sim-v4-8-0:resume")
    for name in ("reservations/deadline", "accounts/ann"):
        api.send("DELETE", f"/v1/{name}")
