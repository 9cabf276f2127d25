"""Rows to dataclasses and back, by matching names."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any


@functools.cache
def field_names(kind: type[Any]) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def new_row(record: Any) -> dict[str, Any]:
    """A dataclass's fields, less the id that the database is about to give it."""
    kind: type = type(record)
    row = dict(zip(field_names(kind), _values_of(kind)(record), strict=False))
    row.pop("id", None)
    return row


@functools.cache
def _values_of(kind: type) -> Callable[[Any], Sequence[Any]]:
    # The extra name makes the result a tuple even for one field.
    return attrgetter(*field_names(kind), "__class__")


def named_values(row: Sequence[Any], kind: type) -> dict[str, Any]:
    """For a row that starts with the dataclass's fields, in its order."""
    return dict(zip(field_names(kind), row, strict=False))
