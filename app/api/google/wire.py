"""The base of every message, and the JSON forms of protobuf's types."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic_core
from fastapi import Query, Response
from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, WithJsonSchema

from app.domain.errors import quoted, suggestion
from app.domain.names import camel_case
from app.domain.units import Micros, format_time
from app.domain.validation import Duration, StrictModel

Json = dict[str, Any]

Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
RequestId = Annotated[str, StringConstraints(max_length=128)]
RequestIdParameter = Annotated[
    RequestId, Query(alias="requestId", description="A repeat with the same id has no second effect.")
]


class Message(StrictModel):
    """The base of every request and reply body. Fields are camelCase in JSON, and their docstrings are published."""

    model_config = ConfigDict(alias_generator=camel_case, use_attribute_docstrings=True)


class Empty(Message):
    """A message with no fields."""


class WaitRequest(Message):
    """How long a call may wait."""

    timeout: Duration | None = Field(None, description="30s by default, and at most an hour.")


def proto_enum(numbers: Mapping[str, int]) -> BeforeValidator:
    """Accepts a protobuf enum's name or its number, and keeps the name."""
    names = {number: name for name, number in numbers.items()}

    def to_name(value: Any) -> str:
        name = names.get(value) if type(value) is int else value
        if not isinstance(name, str) or name not in numbers:
            raise ValueError(f"cannot be {quoted(str(value))}; {suggestion(str(value).upper(), numbers)}")
        return name

    return BeforeValidator(to_name)


def enum_schema(numbers: Mapping[str, int]) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "enum": list(numbers)})


def omit_none(**fields: Any) -> Json:
    """Returns the fields that are not None, as a JSON object."""
    return {name: value for name, value in fields.items() if value is not None}


def optional_time(time: Micros | None) -> str | None:
    return None if time is None else format_time(time)


def reply(message: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Replies are built as plain JSON and not as models, for speed. The tests check each one against its schema."""
    return Response(pydantic_core.to_json(message), status, headers, "application/json")
