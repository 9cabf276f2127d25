"""Finishes the OpenAPI document: security, summaries, and an example for every operation."""

import json
from collections.abc import Iterator

from app.api.examples import REQUESTS, VALUES
from app.api.google.wire import Json

_OPEN_TAGS = ("Health", "Downloads")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_BY_TYPE: Json = {"string": "example", "integer": 1, "number": 1, "boolean": False}


def finish(document: Json) -> None:
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _describe_default(field)
            _name_bounds(field)
    for path, methods in document["paths"].items():
        for operation in methods.values():
            is_open = operation["tags"][0] in _OPEN_TAGS or path == "/info"
            operation.setdefault("security", [] if is_open else [{"token": []}])
            operation["summary"] = operation["summary"].capitalize()
            for parameter in operation.get("parameters", ()):
                _name_bounds(parameter["schema"])
                if parameter["in"] == "path":
                    parameter["example"] = VALUES.get(f"/{parameter['name']}") or _example(parameter["schema"], schemas)
            for media in operation.get("requestBody", {}).get("content", {}).values():
                name = operation["operationId"].removesuffix("Alpha")
                media["example"] = REQUESTS[name] if name in REQUESTS else _example(media["schema"], schemas)
            for media in operation["responses"]["200"].get("content", {}).values():
                media["example"] = _example(media.get("schema", {}), schemas)
            # FastAPI gives errors the media type of the route's reply.
            error = operation["responses"]["default"]
            error["content"] = {"application/json": next(iter(error["content"].values()))}


def _describe_default(field: Json) -> None:
    """Generated clients take a field with a default for a required one, or send it in every update."""
    if default := field.pop("default", None):
        field["description"] = f"{field.get('description', '')} Default: {json.dumps(default)}.".strip()


def _name_bounds(field: Json) -> None:
    """Pydantic leaves a bound that follows a validator under its own name for it."""
    for choice in field.get("anyOf", [field]):
        choice.update({name: choice.pop(own) for own, name in _BOUNDS.items() if own in choice})


def _example(schema: Json, schemas: Json, owner: str = "", name: str = "") -> object:
    """The required fields and those that `VALUES` names."""
    if "$ref" in schema:
        owner = schema["$ref"].rpartition("/")[2]
        return _example(schemas[owner], schemas, owner)
    if name and (key := next((each for each in (f"{owner}.{name}", name) if each in VALUES), None)):
        return VALUES[key]
    if choices := schema.get("anyOf") or schema.get("examples") or schema.get("enum"):
        return _example(choices[0], schemas, owner, name) if "anyOf" in schema else choices[0]
    if schema.get("type") == "object":
        return dict(_fields(schema, schemas, owner))
    if schema.get("type") == "array":
        return [_example(schema["items"], schemas)] * schema.get("minItems", 1) if "items" in schema else []
    if schema.get("format") == "date-time":
        return "2030-01-31T09:00:00Z"
    return schema.get("const", _BY_TYPE.get(schema.get("type", "string")))


def _fields(schema: Json, schemas: Json, owner: str) -> Iterator[tuple[str, object]]:
    for name, field in schema.get("properties", {}).items():
        if f"{owner}.{name}" in VALUES:
            yield name, VALUES[f"{owner}.{name}"]
        elif name in schema.get("required", ()):
            yield name, _example(field, schemas, owner, name)
