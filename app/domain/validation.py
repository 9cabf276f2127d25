"""Strict pydantic models and readable errors, for request bodies and the configuration file alike."""

import functools
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, FiniteFloat, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from app.domain.errors import quoted, suggestion
from app.domain.units import parse_duration, parse_memory, parse_size, parse_time

_MOST_MAP_ENTRIES = 20_000


class StrictModel(BaseModel):
    """Refuses unknown keys, naming the nearest known one. A null is the same as an absent key."""

    # Most models are only parts of others or describe replies, and a validator for each would take megabytes.
    model_config = ConfigDict(extra="forbid", validate_by_name=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        return checked_keys(cls, data)


def checked_keys(model: type[BaseModel], data: Any) -> Any:
    """Refuses unknown and repeated keys, and returns the object without its nulls."""
    if not isinstance(data, dict):
        return data
    spellings = _spellings(model)
    checked = {}
    for key, value in data.items():
        if key not in spellings:
            raise key_error(key, f"unknown field; {suggestion(key, dict.fromkeys(spellings.values()))}")
        if spellings[key] in checked:
            raise key_error(key, "is given twice, in two spellings")
        # pydantic reports every bad entry of a map, which for a huge one takes a second and hundreds of megabytes.
        if isinstance(value, dict) and len(value) > _MOST_MAP_ENTRIES:
            raise key_error(key, f"has more than {_MOST_MAP_ENTRIES:,} entries")
        if value is not None:
            checked[spellings[key]] = value
    return checked


@functools.cache
def _spellings(model: type[BaseModel]) -> dict[str, str]:
    """Maps both the Python name and the alias of each field to the spelling that the model expects."""
    spellings = {}
    for name, info in model.model_fields.items():
        expected = info.alias or name
        spellings[name] = expected
        spellings[expected] = expected
    return spellings


def key_error(key: str, problem: str) -> PydanticCustomError:
    """An error about one key of the object being validated."""
    return PydanticCustomError("key", "{problem}", {"key": key, "problem": problem})


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _duration(value: Any) -> float:
    if not isinstance(value, str):
        raise ValueError('should be a duration in quotes, such as "90s"')
    return parse_duration(value)


def _size_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise ValueError('should be a size, such as "16Gi"')
    return str(value)


def _instant(value: Any) -> int:
    if not isinstance(value, str):
        raise ValueError('should be a time in quotes, such as "2030-01-31T09:00:00Z"')
    return parse_time(value)


Instant = Annotated[int, BeforeValidator(_instant), WithJsonSchema({"type": "string", "format": "date-time"})]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[FiniteFloat, BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(_duration), WithJsonSchema({"type": "string", "examples": ["90s"]})]
_SIZE_SCHEMA = WithJsonSchema({"type": "string", "examples": ["16Gi"]})
Size = Annotated[int, BeforeValidator(lambda value: parse_size(_size_text(value))), _SIZE_SCHEMA]
Memory = Annotated[int, BeforeValidator(lambda value: parse_memory(_size_text(value))), _SIZE_SCHEMA]


def describe(error: Mapping[str, Any]) -> tuple[str, str]:
    """The path of the field at fault, and what is wrong with it. Never repeats the value: it may be a secret."""
    path = [part for part in error["loc"] if part != "[key]"]
    if error["type"] == "key":
        path.append(error["ctx"]["key"])
    match error["type"]:
        case "missing":
            problem = "is required"
        case "model_type" | "model_attributes_type" | "dict_type":
            problem = "should be an object"
        case _:
            problem = re.sub(r"^(Value error, |(Input|String|List|Dictionary) (?=should))", "", error["msg"])
    return field_path(path), problem


def field_path(parts: list[int | str]) -> str:
    """Writes a path into nested data as users would, such as `after[0].job`."""

    def written(part: int | str) -> str:
        if isinstance(part, int):
            return f"[{part}]"
        return f".{part}" if re.fullmatch(r"[\w-]{1,80}", part) else f"[{quoted(part)}]"

    return "".join(written(part) for part in parts).removeprefix(".")


def check_text(text: str) -> str | None:
    """Says why this text cannot be stored or passed to a process, or returns None if it can."""
    match = re.search("[\0\ud800-\udfff]", text)
    if not match:
        return None
    return "holds a NUL character; remove it" if match[0] == "\0" else "is not valid Unicode (a lone surrogate)"
