"""Nodes and operations as each version of the API shows them."""

import time
from typing import Literal

from app.api.google.errors import error_info
from app.api.google.wire import Json, present
from app.domain.nodes import NodeView, Operation
from app.domain.units import Micros, format_time

Version = Literal["v2", "v2alpha1"]
VERSIONS: tuple[Version, ...] = ("v2", "v2alpha1")

# Google's v2 client parses operations strictly, and fails on a field that its version lacks.
_ALPHA_ONLY = ("autocheckpointEnabled", "bootDiskConfig")
_HEALTH = {"READY": "HEALTHY", "RESTARTING": "UNHEALTHY_MAINTENANCE", "REPAIRING": "UNHEALTHY_MAINTENANCE"}


def node_json(node: NodeView, version: Version) -> Json:
    external = node.settings["networkConfig"].get("enableExternalIps")
    return present(
        name=node.name,
        id=str(node.id),
        state=node.state,
        health=_HEALTH.get(node.state),
        healthDescription=node.health_description or None,
        symptoms=[
            {
                "createTime": format_time(each["time"]),
                "symptomType": each["type"],
                "details": each["details"],
                "workerId": str(each["worker"]),
            }
            for each in node.symptoms
        ]
        or None,
        upcomingMaintenance=_maintenance(node.maintenance_time) if version == "v2alpha1" else None,
        createTime=format_time(node.create_time),
        apiVersion="V2" if version == node.api_version == "v2" else "V2_ALPHA1",
        networkEndpoints=[
            present(
                ipAddress=endpoint.get("address"),
                port=endpoint.get("port"),
                accessConfig={"externalIp": endpoint["address"]} if endpoint and external else None,
            )
            for endpoint in node.endpoints
        ],
    ) | {
        name: value
        for name, value in {**node.settings, "cidrBlock": node.cidr_block}.items()
        if version == "v2alpha1" or name not in _ALPHA_ONLY
    }


def _maintenance(start: Micros | None) -> Json | None:
    if start is None:
        return None
    status = "PENDING" if start > time.time() * 1e6 else "ONGOING"
    return {"type": "SCHEDULED", "windowStartTime": format_time(start), "maintenanceStatus": status}


def operation_json(operation: Operation, version: Version) -> Json:
    package = f"type.googleapis.com/google.cloud.tpu.{version}"
    undoing = operation.error_code is not None and not operation.done
    metadata = present(
        createTime=format_time(operation.create_time),
        endTime=operation.end_time and format_time(operation.end_time),
        target=operation.target,
        verb=operation.verb,
        statusDetail="Undoing its work." if undoing else None,
        cancelRequested=operation.cancel_requested,
        apiVersion=operation.api_version,
    )
    message = {
        "name": operation.name,
        "done": operation.done,
        "metadata": {"@type": f"{package}.OperationMetadata", **metadata},
    }
    if not operation.done:
        return message
    if operation.error_code is not None:
        details = [error_info(operation.error_reason)]
        return {
            **message,
            "error": {"code": operation.error_code, "message": operation.error_message, "details": details},
        }
    if operation.result is None:
        return {**message, "response": {"@type": "type.googleapis.com/google.protobuf.Empty"}}
    return {**message, "response": {"@type": f"{package}.Node", **node_json(NodeView(**operation.result), version)}}
