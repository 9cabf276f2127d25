"""Finishes the OpenAPI document: security, summaries, and an example for every operation."""

import json
from collections.abc import Iterator

from app.api.examples import REQUESTS, VALUES
from app.api.google.wire import Json

INTRODUCTION = """\
Send `Authorization: Bearer TOKEN` with each request. `corral account token` makes a token.

The examples build on each other. Those that submit or create make job 1, the node `dev` and the account `ann`, \
which the others name. An id of `latest` stands for one that an earlier reply gave: `/docs` fills it in.

A few need something of your own: an archive to upload, a signed link or its code, a node's disk, a notebook job, \
sshd on the host, or a real GPU to reset."""

_PUBLIC_TAGS = ("Health", "Downloads")
_BOUND_NAMES = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_EXAMPLE_BY_TYPE: Json = {"string": "example", "integer": 1, "number": 1, "boolean": False}


def finish_document(document: Json) -> None:
    """Changes, in place, the document that FastAPI generated."""
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _move_default_to_description(field)
            _rename_bounds(field)
    for path, methods in document["paths"].items():
        for operation in methods.values():
            _finish_operation(path, operation, schemas)


def _finish_operation(path: str, operation: Json, schemas: Json) -> None:
    is_public = operation["tags"][0] in _PUBLIC_TAGS or path == "/info"
    operation.setdefault("security", [] if is_public else [{"token": []}])
    operation["summary"] = operation["summary"].capitalize()
    for parameter in operation.get("parameters", ()):
        _rename_bounds(parameter["schema"])
        if parameter["in"] == "path":
            parameter["example"] = VALUES.get(f"/{parameter['name']}") or _example(parameter["schema"], schemas)
        elif f"?{parameter['name']}" in VALUES:
            parameter["example"] = VALUES[f"?{parameter['name']}"]
    for media in operation.get("requestBody", {}).get("content", {}).values():
        name = operation["operationId"].removesuffix("Alpha")
        media["example"] = REQUESTS[name] if name in REQUESTS else _example(media["schema"], schemas)
    for media in operation["responses"]["200"].get("content", {}).values():
        media["example"] = _example(media.get("schema", {}), schemas)
    # FastAPI gives an error the media type of the route's own reply, but errors are always JSON.
    error = operation["responses"]["default"]
    error["content"] = {"application/json": next(iter(error["content"].values()))}


def _move_default_to_description(field: Json) -> None:
    """Generated clients treat a field that has a default as required, or send the default in every update."""
    if default := field.pop("default", None):
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".strip()


def _rename_bounds(field: Json) -> None:
    """When a bound follows a validator, pydantic writes it under its own name (`ge`) and not JSON Schema's."""
    for choice in field.get("anyOf", [field]):
        for pydantic_name, standard_name in _BOUND_NAMES.items():
            if pydantic_name in choice:
                choice[standard_name] = choice.pop(pydantic_name)


def _example(schema: Json, schemas: Json, message_name: str = "", field_name: str = "") -> object:
    """Builds a value that fits the schema. An object gets its required fields and those that `VALUES` names."""
    if "$ref" in schema:
        message_name = schema["$ref"].rpartition("/")[2]
        return _example(schemas[message_name], schemas, message_name)
    if field_name:
        for key in (f"{message_name}.{field_name}", field_name):
            if key in VALUES:
                return VALUES[key]
    if schema.get("anyOf"):
        return _example(schema["anyOf"][0], schemas, message_name, field_name)
    if choices := schema.get("examples") or schema.get("enum"):
        return choices[0]
    if schema.get("type") == "object":
        return dict(_example_fields(schema, schemas, message_name))
    if schema.get("type") == "array":
        return [_example(schema["items"], schemas)] * schema.get("minItems", 1) if "items" in schema else []
    if schema.get("format") == "date-time":
        return "2030-01-31T09:00:00Z"
    return schema.get("const", _EXAMPLE_BY_TYPE.get(schema.get("type", "string")))


def _example_fields(schema: Json, schemas: Json, message_name: str) -> Iterator[tuple[str, object]]:
    for name, field in schema.get("properties", {}).items():
        if f"{message_name}.{name}" in VALUES:
            yield name, VALUES[f"{message_name}.{name}"]
        elif name in schema.get("required", ()):
            yield name, _example(field, schemas, message_name, name)
