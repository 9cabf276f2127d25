"""Statements on the busiest paths. On SQLite, SQLAlchemy would cost several times what the database does."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import JSON, Boolean, Connection, Delete, Dialect, Insert, Select, Update
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

RAW: dict[Connection, sqlite3.Connection] = {}
"""The driver's own, for each connection to SQLite that is open."""

Parameters = Mapping[str, Any]
_Statement = Select[*tuple[Any, ...]] | Insert | Update | Delete


class Prepared:
    """Compiled once for each set of parameters' names. None of them may be a list."""

    def __init__(self, statement: _Statement) -> None:
        self._statement = statement
        self._forms: dict[tuple[str, ...], _Form] = {}

    def rows(self, connection: Connection, parameters: Parameters) -> Sequence[Sequence[Any]]:
        if (raw := RAW.get(connection)) is None:
            return connection.execute(self._statement, parameters).all()
        form = self._form(connection, parameters)
        return form.decoded(raw.execute(form.text, form.bound(parameters)).fetchall())

    def first(self, connection: Connection, parameters: Parameters) -> Sequence[Any] | None:
        return rows[0] if (rows := self.rows(connection, parameters)) else None

    def run(self, connection: Connection, parameters: Parameters) -> int:
        """Returns how many rows it changed."""
        if (raw := RAW.get(connection)) is None:
            return connection.execute(self._statement, parameters).rowcount
        form = self._form(connection, parameters)
        return raw.execute(form.text, form.bound(parameters)).rowcount

    def run_each(self, connection: Connection, rows: Sequence[Parameters]) -> None:
        if (raw := RAW.get(connection)) is None:
            connection.execute(self._statement, rows)
            return
        form = self._form(connection, rows[0])
        raw.executemany(form.text, map(form.bound, rows))

    def insert(self, connection: Connection, parameters: Parameters) -> int:
        """Returns the new row's id."""
        if (raw := RAW.get(connection)) is None:
            key = connection.execute(self._statement, parameters).inserted_primary_key
            assert key is not None
            return int(key[0])
        form = self._form(connection, parameters)
        return raw.execute(form.text, form.bound(parameters)).lastrowid or 0

    def _form(self, connection: Connection, parameters: Parameters) -> "_Form":
        if (form := self._forms.get(names := tuple(parameters))) is None:
            form = self._forms[names] = _Form(self._statement, names, connection.dialect)
        return form


class _Form:
    def __init__(self, statement: _Statement, given: Sequence[str], dialect: Dialect) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(given))
        assert isinstance(compiled, SQLCompiler)
        self.text, self._names = compiled.string, compiled.positiontup or []
        binds = [compiled.binds[name] for name in self._names]
        self._constants = {name: bind.value for name, bind in zip(self._names, binds, strict=True) if not bind.required}
        names = self._names
        self.bound: Callable[[Parameters], Sequence[Any]] = (
            itemgetter(*names) if len(names) > 1 else lambda given: [given[name] for name in names]
        )
        self._inward = [at for at, each in enumerate(binds) if isinstance(each.type, JSON)]
        if self._constants or self._inward:
            self._picked, self.bound = self.bound, self._converted
        kinds = [column.type for column in statement.selected_columns] if isinstance(statement, Select) else []
        self._outward = _conversions(kinds)

    def _converted(self, parameters: Parameters) -> list[Any]:
        values = [*self._picked({**self._constants, **parameters} if self._constants else parameters)]
        for at in self._inward:
            if values[at] is not None:
                values[at] = to_json(values[at]).decode()
        return values

    def decoded(self, rows: list[Any]) -> list[Any]:
        rows = [*map(list, rows)]
        for at, convert in self._outward:
            for row in rows:
                if row[at] is not None:
                    row[at] = convert(row[at])
        return rows


def _conversions(kinds: Sequence[TypeEngine[Any]]) -> list[tuple[int, Callable[[Any], Any]]]:
    needing = ((at, kind) for at, kind in enumerate(kinds) if isinstance(kind, JSON | Boolean))
    return [(at, from_json if isinstance(kind, JSON) else bool) for at, kind in needing]
