"""Statements on the busiest paths. On SQLite, SQLAlchemy would cost several times what the database does."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import JSON, Boolean, Connection, Delete, Dialect, Insert, Select, Update
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

RAW = "sqlite3"
"""The key under which a connection's `info` has the driver's own."""

Parameters = Mapping[str, Any]
_Statement = Select[*tuple[Any, ...]] | Insert | Update | Delete
_Conversions = list[tuple[int, Callable[[Any], Any]]]


class Prepared:
    """Compiled once for each set of parameters' names. None of them may be a list."""

    def __init__(self, statement: _Statement) -> None:
        self._statement = statement
        self._forms: dict[tuple[str, ...], _Form] = {}

    def rows(self, connection: Connection, parameters: Parameters) -> Sequence[Sequence[Any]]:
        if (raw := connection.info.get(RAW)) is None:
            return connection.execute(self._statement, parameters).all()
        form = self._form(connection, parameters)
        found: list[Sequence[Any]] = form.run(raw, parameters).fetchall()
        return [_converted(list(row), form.outward) for row in found] if form.outward else found

    def first(self, connection: Connection, parameters: Parameters) -> Sequence[Any] | None:
        return rows[0] if (rows := self.rows(connection, parameters)) else None

    def run(self, connection: Connection, parameters: Parameters) -> int:
        """Returns how many rows it changed."""
        if (raw := connection.info.get(RAW)) is None:
            return connection.execute(self._statement, parameters).rowcount
        return self._form(connection, parameters).run(raw, parameters).rowcount

    def run_each(self, connection: Connection, rows: Sequence[Parameters]) -> None:
        if (raw := connection.info.get(RAW)) is None:
            connection.execute(self._statement, rows)
            return
        form = self._form(connection, rows[0])
        for parameters in rows:
            form.run(raw, parameters)

    def insert(self, connection: Connection, parameters: Parameters) -> int:
        """Returns the new row's id."""
        if (raw := connection.info.get(RAW)) is None:
            key = connection.execute(self._statement, parameters).inserted_primary_key
            assert key is not None
            return int(key[0])
        return self._form(connection, parameters).run(raw, parameters).lastrowid or 0

    def _form(self, connection: Connection, parameters: Parameters) -> "_Form":
        if (form := self._forms.get(names := tuple(parameters))) is None:
            form = self._forms[names] = _Form(self._statement, names, connection.dialect)
        return form


class _Form:
    def __init__(self, statement: _Statement, given: Sequence[str], dialect: Dialect) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(given))
        assert isinstance(compiled, SQLCompiler)
        self._text, self._names = compiled.string, compiled.positiontup or []
        binds = [compiled.binds[name] for name in self._names]
        self._constants = {name: bind.value for name, bind in zip(self._names, binds, strict=True) if not bind.required}
        # sqlite3 takes a bool as it is.
        self._inward = _conversions(
            [each.type for each in binds], JSON, lambda kind: kind.bind_processor(dialect), dialect
        )
        kinds = [column.type for column in statement.selected_columns] if isinstance(statement, Select) else []
        self.outward = _conversions(kinds, JSON | Boolean, lambda kind: kind.result_processor(dialect, None), dialect)

    def run(self, raw: sqlite3.Connection, parameters: Parameters) -> sqlite3.Cursor:
        values = {**self._constants, **parameters} if self._constants else parameters
        return raw.execute(self._text, _converted([*map(values.__getitem__, self._names)], self._inward))


def _conversions(
    kinds: Sequence[TypeEngine[Any]], needing: Any, processor_of: Callable[[TypeEngine[Any]], Any], dialect: Dialect
) -> _Conversions:
    return [
        (at, processor_of(kind.dialect_impl(dialect))) for at, kind in enumerate(kinds) if isinstance(kind, needing)
    ]


def _converted(values: list[Any], conversions: _Conversions) -> list[Any]:
    for at, convert in conversions:
        if values[at] is not None:
            values[at] = convert(values[at])
    return values
