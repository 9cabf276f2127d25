"""Runs a Python program in this process, and sees to it that one which has failed does exit.

At exit JAX waits five minutes for the other processes, which are waiting for this one in a collective.
"""

from __future__ import annotations

import os
import runpy
import sys
import threading
import types

from .support import settings_of

_TIME_TO_EXIT = 5


def main() -> None:
    try:
        _run(*settings_of("python")["arguments"])
    except SystemExit as ending:
        if ending.code:
            _exit_soon(ending.code if isinstance(ending.code, int) else 1)
        raise
    except BaseException:
        _exit_soon(1)
        raise


def _run(first: str, *rest: str) -> None:
    """As the interpreter would."""
    if first == "-c":
        sys.argv, sys.path[0] = [first, *rest[1:]], ""
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        exec(rest[0], vars(module))
    elif first == "-m":
        sys.argv, sys.path[0] = [first, *rest[1:]], os.getcwd()
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = [first, *rest], os.path.dirname(os.path.realpath(first))
        runpy.run_path(first, run_name="__main__")


def _exit_soon(code: int) -> None:
    timer = threading.Timer(_TIME_TO_EXIT, os._exit, [code & 255])
    timer.daemon = True
    timer.start()
