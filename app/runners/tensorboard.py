"""TensorBoard, which has no lock of its own, behind one."""

from __future__ import annotations

import hmac
import importlib
import threading
import urllib.parse
from typing import Any, Callable

from .support import cannot_start, settings_of


def main() -> None:
    settings, program = settings_of("tensorboard"), importlib.import_module("tensorboard.program")
    board = program.TensorBoard(server_class=lambda app, flags: program.WerkzeugServer(_locked(app, settings), flags))
    # Its fast loader would serve the data on an open port.
    own = [f"--host={settings['address']}", f"--port={settings['port']}", "--load_fast=false"]
    try:
        board.configure(["tensorboard", *settings["arguments"], *own])
        print("TensorBoard is serving at", board.launch())
    except (ValueError, program.TensorBoardServerException) as error:
        cannot_start(str(error))
    threading.Event().wait()


def _locked(app: Callable[..., Any], settings: dict[str, Any]) -> Callable[..., Any]:
    key, name = settings["key"], f"corral-{settings['port']}"

    def is_key(text: str) -> bool:
        return hmac.compare_digest(text.encode(), key.encode())

    def guarded(request: dict[str, Any], respond: Callable[..., Any]) -> Any:
        if any(map(is_key, urllib.parse.parse_qs(request["QUERY_STRING"]).get("token", ()))):
            respond("302 Found", [("Location", "/"), ("Set-Cookie", f"{name}={key}; HttpOnly; SameSite=Lax; Path=/")])
            return []
        cookies = (each.strip().partition("=") for each in request.get("HTTP_COOKIE", "").split(";"))
        if any(is_key(value) for cookie, _, value in cookies if cookie == name):
            return app(request, respond)
        respond("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Its owner gets a link with `corral connect ID`.\n"]

    return guarded
