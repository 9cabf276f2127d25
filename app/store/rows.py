"""Rows to dataclasses and back, by matching names."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any


@functools.cache
def field_names(kind: type[Any]) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def new_row(record: Any) -> dict[str, Any]:
    """A dataclass's fields, less the id that the database is about to give it."""
    kind: type = type(record)
    return {name: getattr(record, name) for name in field_names(kind) if name != "id"}


def named_values(row: Sequence[Any], kind: type) -> dict[str, Any]:
    """For a row that starts with the dataclass's fields, in its order."""
    return dict(zip(field_names(kind), row, strict=False))
