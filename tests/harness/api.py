import functools
import json
import re
import uuid
from pathlib import Path

import httpx
import jsonschema

from tests.harness.waiting import eventually

DOCUMENT = json.loads((Path(__file__).parents[2] / "openapi/corral.json").read_text())
_ROUTES = [
    (re.compile(re.sub(r"\{\w+\}", "[^/:]+", path.replace("{path}", "(?s:.*)"))), path) for path in DOCUMENT["paths"]
]
_ERRORS = {"api": "DeterminedError", "subscriptions": "ArmError"}


@functools.cache
def _validator(reference):
    return jsonschema.Draft202012Validator({"$ref": reference, "components": DOCUMENT["components"]})


def _check_against_schema(response):
    if response.headers.get("content-type") != "application/json" or response.url.path == "/openapi.json":
        return
    reference = "#/components/schemas/" + _ERRORS.get(response.url.path.split("/")[1], "ErrorReply")
    if response.status_code == 200:
        route = next(path for pattern, path in _ROUTES if pattern.fullmatch(response.url.path))
        described = DOCUMENT["paths"][route][response.request.method.lower()]["responses"]["200"]
        reference = described["content"]["application/json"]["schema"]["$ref"]
    _validator(reference).validate(response.json())


class Api:
    """Calls a server, in a project of its own. Every reply must match the OpenAPI document."""

    def __init__(self, url, token, project="demo"):
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=90, trust_env=False, verify=False
        )
        self.project = project

    def new_account(self, name, role="MEMBER", project=None, random_suffix=True, **fields):
        """A client for a new account, which has that role in this client's project unless another is named."""
        if random_suffix:
            name = f"{name}-{uuid.uuid4().hex[:6]}"
        project = project or self.project
        self.post("/v1/accounts", {"osUser": "nobody", "projects": {project: role}, **fields}, accountId=name)
        token = self.post(f"/v1/accounts/{name}/tokens")
        client = Api(self.http.base_url, token["token"], project)
        client.account, client.token = name, token
        return client

    def new_project(self):
        self.project = f"p-{uuid.uuid4().hex[:8]}"

    @property
    def jobs(self):
        return f"/v1/projects/{self.project}/jobs"

    def location(self, pool="local", version="v2"):
        return f"/{version}/projects/{self.project}/locations/{pool}"

    def send(self, method, path, body=None, content=None, headers=None, **query):
        content = content if body is None else json.dumps(body)
        response = self.http.request(method, path, content=content, params=query or None, headers=headers)
        _check_against_schema(response)
        return response

    def call(self, method, path, body=None, **query):
        response = self.send(method, path, body, **query)
        assert response.status_code == 200, response.text
        return response.json() if response.headers["content-type"] == "application/json" else response.text

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def post(self, path, body=None, **query):
        return self.call("POST", path, body, **query)

    def refused(self, status, method, path, body=None, **query):
        """Returns the error's message. `status` is its canonical name."""
        response = self.send(method, path, body, **query)
        error = response.json().get("error", {})
        if path.startswith("/api/"):
            assert error.get("reason", "").upper() == status.replace("_", ""), response.text
            return error["error"]
        if path.startswith("/subscriptions/"):
            assert error.get("code") == {"UNAUTHENTICATED": "InvalidAuthenticationToken"}.get(status, status), (
                response.text
            )
            return error["message"]
        assert (error.get("status"), error.get("code")) == (status, response.status_code), response.text
        return error["message"]

    def submit(self, command, slots=None, **fields):
        resources = {} if slots is None else {"resources": {"slots": slots}}
        return self.post(self.jobs, {"command": command, **resources, **fields})

    def job(self, job):
        return self.get(f"/v1/{job['name']}")

    def act(self, job, verb):
        return self.post(f"/v1/{job['name']}:{verb}")

    def wait(self, job, state=None):
        ended = self.post(f"/v1/{job['name']}:wait", {"timeout": "60s"})
        assert "endTime" in ended, ended
        assert state in (None, ended["state"]), (ended, self.logs(job))
        return ended

    def until(self, job, state):
        return eventually(lambda: (latest := self.job(job))["state"] == state and latest)

    def until_logged(self, job, text, count=1):
        eventually(lambda: self.logs(job).count(text) >= count)

    def output(self, command, **fields):
        return self.logs(self.wait(self.submit(command, **fields), "SUCCEEDED"))

    def logs(self, job, **query):
        return self.get(f"/v1/{job['name']}/logs", **query)

    def tasks(self, job, **query):
        return self.get(f"/v1/{job['name']}/tasks", **query)["tasks"]

    def file(self, job, path, **query):
        return self.get(f"/v1/{job['name']}/files/{path}", **query)

    def files(self, job, path="", **query):
        return [each["name"] for each in self.file(job, path, **query)["files"]]

    def events(self, resource):
        return self.get("/v1/events", filter=f'resource = "{resource["name"]}"')["events"]

    def devices(self):
        hosts = self.get("/v1/hosts")["hosts"]
        return {each["id"]: each for host in hosts for group in host["deviceGroups"] for each in group["devices"]}

    def host(self):
        return self.get("/v1/hosts")["hosts"][0]

    def backends(self):
        return {each["name"]: (each["state"], each["message"]) for each in self.host()["backends"]}

    def stats(self):
        groups = self.get(f"/v1/{self.host()['name']}/stats")["groups"]
        return {device: stats for group in groups for device, stats in group["instanceStats"].items()}

    def until_device(self, device_id, condition):
        return eventually(lambda: (device := self.devices().get(device_id)) and condition(device) and device)

    def next_samples(self, count=3):
        """Returns once the devices have been read that many more times."""
        seen = set()
        eventually(lambda: seen.add(max(each["timestamp"] for each in self.stats().values())) or len(seen) > count)

    def until_node(self, node, state):
        return eventually(lambda: (latest := self.node(node))["state"] == state and latest)

    def holders(self):
        return {name: device["allocatedTo"] for name, device in self.devices().items() if "allocatedTo" in device}

    def begin_create(self, name, kind="v4-8", pool="local", scripts=None, **fields):
        metadata = {"metadata": {f"{key}-script": text for key, text in scripts.items()}} if scripts else {}
        body = {"acceleratorType": kind, "runtimeVersion": "host", **metadata, **fields}
        return self.post(self.location(pool) + "/nodes", body, nodeId=name)

    def settle(self, operation):
        done = self.post(f"/v2/{operation['name']}:wait", {"timeout": "60s"})
        assert done["done"], done
        return done

    def finish(self, operation):
        done = self.settle(operation)
        assert "error" not in done, done
        return {key: value for key, value in done["response"].items() if key != "@type"}

    def create_node(self, *arguments, **fields):
        return self.finish(self.begin_create(*arguments, **fields))

    def node(self, node):
        return self.get(f"/v2/{node['name']}")

    def operate(self, node, verb):
        path = f"/v2/{node['name']}"
        return self.call("DELETE", path) if verb == "delete" else self.post(f"{path}:{verb}")

    def change(self, node, verb):
        return self.finish(self.operate(node, verb))

    def patch(self, node, mask, body):
        return self.finish(self.call("PATCH", f"/v2/{node['name']}", body, updateMask=mask))

    def guest_attributes(self, node, **request):
        """For each worker, values by `namespace/key`."""
        workers = self.post(f"/v2/{node['name']}:getGuestAttributes", request)["guestAttributes"]
        return [{f"{i['namespace']}/{i['key']}": i["value"] for i in each["queryValue"]["items"]} for each in workers]

    def until_script(self, node, status="succeeded"):
        key = "corral/startup-script-status"
        eventually(lambda: {worker[key] for worker in self.guest_attributes(node)} == {status})

    def clear(self):
        unfinished = "state = QUEUED OR state = RUNNING OR state = STOPPING"
        while jobs := self.get("/v1/projects/-/jobs", filter=unfinished, pageSize=1000)["jobs"]:
            for job in [self.act(job, "cancel") for job in jobs]:
                self.wait(job)
        for queued in self.get("/v2/projects/-/locations/-/queuedResources")["queuedResources"]:
            self.finish(self.call("DELETE", f"/v2/{queued['name']}", force=True))
        for operation in self.get("/v2/projects/-/locations/-/operations", filter="done = false")["operations"]:
            self.settle(operation)
        for node in self.get("/v2/projects/-/locations/-/nodes")["nodes"]:
            self.change(node, "delete")
        for host in self.get("/v1/hosts")["hosts"]:
            broken = not all(each["healthy"] for group in host["deviceGroups"] for each in group["devices"])
            if host["simulated"] and (broken or "drain" in host):
                self.post(f"/v1/{host['name']}:resume")
        assert self.holders() == {}
