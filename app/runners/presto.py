"""Runs one statement over the HTTP protocol of Trino and Presto."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
import sys
from typing import Any, Iterator

from .remote import Refused, Stopped, Stops, Unreachable, call
from .rows import write_rows
from .support import cannot_start, fail, settings_of

_PATIENCE = 120


class _Query:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.url = settings["url"]
        # Each refuses the other's headers alone, and accepts both together.
        given = settings["headers"]
        self._headers = {f"X-{kind}-{key}": given[key] for kind in ("Trino", "Presto") for key in given if given[key]}
        if password := os.environ.get("PRESTO_PASSWORD"):
            credentials = base64.b64encode(f"{given['User']}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {credentials}"
        self._page: dict[str, Any] = {}

    def submit(self, statement: str) -> None:
        try:
            headers = {**self._headers, "Content-Type": "text/plain; charset=utf-8"}
            self._page = call("POST", f"{self.url}/v1/statement", headers, statement.encode())
        except (Unreachable, Refused) as error:
            denied = isinstance(error, Refused) and error.status in (401, 403)
            advice = "check the secret PRESTO_PASSWORD" if denied else "check [endpoints.presto] in corral.toml"
            cannot_start(f"cannot use {self.url}: {error}; {advice}")
        if "id" not in self._page:
            cannot_start(f"{self.url} is neither Trino nor Presto; check [endpoints.presto] in corral.toml")
        print(f"query {self._page['id']} at {self.url}", file=sys.stderr)

    def pages(self) -> Iterator[dict[str, Any]]:
        while "error" not in self._page:
            yield self._page
            if "nextUri" not in self._page:
                return
            self._page = call("GET", self._page["nextUri"], self._headers, patience=_PATIENCE)
        raise _Failed(f"{self._page['error'].get('errorName')}: {self._page['error'].get('message')}")

    def cancel(self) -> None:
        if "nextUri" in self._page:
            with contextlib.suppress(Unreachable, Refused):
                call("DELETE", self._page["nextUri"], self._headers)


class _Failed(Exception):
    pass


def main() -> None:
    settings, stops = settings_of("presto"), Stops()
    query = _Query(settings)
    try:
        with stops.deferred():
            query.submit(settings["statement"])
        pages = query.pages()
        first = next((page for page in pages if "columns" in page), {})
        rows = (row for page in itertools.chain([first], pages) for row in page.get("data") or ())
        write_rows("result", [column["name"] for column in first.get("columns", ())], rows)
    except Stopped as stop:
        query.cancel()
        sys.exit(stop.code)
    except (_Failed, Unreachable, Refused, OSError) as error:
        query.cancel()
        fail(f"the query failed: {error}")
