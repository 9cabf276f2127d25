"""Ray: a head, which also runs the job's command, and groups of workers. See `app.runners.ray`."""

import json
import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from app.domain.errors import quoted
from app.domain.validation import key_error
from app.plugins.flyte import Count, Recorded, Text, checked_object, json_object
from app.plugins.messages import PluginMessage, read
from app.plugins.support import not_installed, python_of, required_command, run_runner
from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Resources, Role, Seat

_OWN_PARAMETERS = ("address", "head", "port", "node-ip-address", "temp-dir")
_SWITCHES = """block disable-usage-stats enable-object-reconstruction enable-resource-isolation no-monitor
    no-redirect-output ray-debugger-external"""
_SMALLEST_STORE = 80 * 2**20
_DEFAULT_STORE = 2**30


def _parameters(given: dict[str, str]) -> dict[str, str]:
    parameters = {name.lstrip("-").replace("_", "-"): value for name, value in given.items()}
    for name in parameters:
        if not re.fullmatch("[a-z][a-z0-9-]*", name):
            raise key_error(name, "is not an option of `ray start`")
        if name in _OWN_PARAMETERS:
            raise key_error(name, "is set by Corral; leave it out")
    if "resources" in parameters:
        try:
            resources = json.loads(parameters["resources"])
            # KubeRay's examples quote it for a shell.
            parameters["resources"] = json.dumps(
                checked_object(json.loads(resources) if isinstance(resources, str) else resources)
            )
        except (ValueError, RecursionError):
            raise key_error("resources", """should be a JSON object, such as '{"disk": 1}'""") from None
    return parameters


def _yaml_object(text: Any) -> dict[str, Any]:
    try:
        # Aliases are refused, since a few lines of them can stand for gigabytes.
        if not isinstance(text, str) or any(isinstance(each, yaml.AliasEvent) for each in yaml.parse(text)):
            raise ValueError("should be YAML text with no aliases")
        return checked_object(yaml.safe_load(text) or {})
    except (yaml.YAMLError, RecursionError):
        raise ValueError("is not valid YAML") from None


def _runtime_env(value: dict[str, Any]) -> dict[str, Any]:
    variables = value.get("env_vars") or {}
    if not (isinstance(variables, dict) and all(isinstance(each, str) for each in (*variables, *variables.values()))):
        raise ValueError("env_vars should map names to text")
    return value


class Group(PluginMessage):
    ray_start_params: Annotated[dict[str, Text], AfterValidator(_parameters)] = Field(default_factory=dict)
    k8s_pod: Recorded = None


class WorkerGroup(Group):
    group_name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$")]
    replicas: Count = 1
    min_replicas: Count = 0
    max_replicas: Count = 0

    @model_validator(mode="after")
    def _check_size(self) -> "WorkerGroup":
        if not self.min_replicas <= self.replicas <= (self.max_replicas or self.replicas):
            limits = f"minReplicas, {self.min_replicas}, and maxReplicas, {self.max_replicas or 'unset'}"
            raise key_error("replicas", f"is {self.replicas}, and should be between {limits}")
        return self


class Cluster(PluginMessage):
    head_group_spec: Group = Group()
    worker_group_spec: list[WorkerGroup] = Field(default_factory=list)
    enable_autoscaling: bool = False
    autoscaler_options: Recorded = None


class RayJob(PluginMessage):
    ray_cluster: Cluster = Cluster()
    runtime_env: Annotated[dict[str, Any], BeforeValidator(json_object), AfterValidator(_runtime_env)] = {}  # noqa: RUF012
    runtime_env_yaml: Annotated[dict[str, Any], BeforeValidator(_yaml_object), AfterValidator(_runtime_env)] = {}  # noqa: RUF012
    shutdown_after_job_finishes: Recorded = None
    ttl_seconds_after_finished: Recorded = None


def plan(request: Request) -> LaunchPlan:
    (job, warnings), command = read(RayJob, request.custom), required_command(request)
    groups, names = job.ray_cluster.worker_group_spec, {"head"}
    for place, group in enumerate(groups):
        if group.group_name in names:
            field = f"plugin.custom.rayCluster.workerGroupSpec[{place}].groupName"
            raise BadSpec(f"{quoted(group.group_name)} is taken; choose another name", field)
        names.add(group.group_name)
    if job.ray_cluster.enable_autoscaling:
        warnings.append("plugin.custom.rayCluster.enableAutoscaling is only recorded; each group runs its `replicas`")
    workers = sum(group.replicas for group in groups)

    def process(group: Group, resources: Resources | None, seat: Seat, gang: Gang) -> Process:
        head = gang.roles["head"][0]
        options = _options(seat, resources) | group.ray_start_params | {"block": "true"}
        settings: dict[str, Any] = {"options": _flags(options), "head": [_own_address(head), head.port]}
        if seat is head:
            runtime_env = job.runtime_env_yaml or job.runtime_env
            settings |= {"command": command, "nodes": workers + 1, "runtime_env": runtime_env}
            settings["computes"] = options["num-cpus"] != "0"
        env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": gang.key,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray posts even the fact that reports are off, unless the address is unusable.
            "RAY_USAGE_STATS_REPORT_URL": "off",
        }
        if seat.device_type == "tpu":
            # Or Ray asks the metadata server for it.
            env["TPU_NAME"] = f"corral-{seat.role}"
        return run_runner(seat, python_of(command), "ray", settings, env)

    own = None if workers else request.resources
    roles = [Role("head", 1, partial(process, job.ray_cluster.head_group_spec, own), own or Resources())]
    roles += [
        Role(each.group_name, each.replicas, partial(process, each, request.resources), request.resources, deciders=0)
        for each in groups
    ]
    return LaunchPlan(roles, warnings=warnings, missing=not_installed("ray", "ray"), shared_memory=["sem.mp-*"])


def _own_address(seat: Seat) -> str:
    """Ray would swap 127.0.0.1 for the host's outward address."""
    return "127.0.0.2" if seat.address == "127.0.0.1" else seat.address


def _options(seat: Seat, resources: Resources | None) -> dict[str, str]:
    """Left to itself, each node would claim the whole host, and two clusters the same ports."""
    size = resources or Resources()
    store = max(_SMALLEST_STORE, size.memory * 3 // 10) if size.memory else _DEFAULT_STORE
    options = {
        "disable-usage-stats": "true",
        "node-ip-address": _own_address(seat),
        "node-name": f"{seat.role}-{seat.index}",
        "temp-dir": f"{seat.scratch}/ray",
        "num-cpus": math.ceil(size.cpus) or size.slots or int(resources is not None),
        "num-gpus": size.slots if seat.device_type == "gpu" else 0,
        "object-store-memory": store,
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    if size.memory:
        options["memory"] = max(size.memory - store, 1)
    if seat.role == "head":
        options |= {"include-dashboard": "false", "dashboard-port": 0}
    else:
        options["labels"] = f"ray.io/node-group={seat.role}"
    return {name: str(value) for name, value in options.items()}


def _flags(options: Mapping[str, str]) -> list[str]:
    switches = _SWITCHES.split()
    wanted = {name: value for name, value in options.items() if name not in switches or value.lower() != "false"}
    return [f"--{name}" if name in switches else f"--{name}={value}" for name, value in wanted.items()]
