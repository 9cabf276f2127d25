"""The `corral` command's entry point, installed as the top-level module `_corral_launcher`.

Users often have a package named `app` on PYTHONPATH, so Corral's own is loaded from where it was installed.
"""

import importlib.machinery
import importlib.util
import os
import sys

import corral


def main() -> int:
    spec = importlib.machinery.PathFinder.find_spec("app", [os.path.dirname(corral.__path__[0])])
    assert spec is not None
    assert spec.loader is not None
    sys.modules["app"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["app"])

    # httpx would load its own command line, with rich and click: a sixth of a short command's time.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]

    from app.cli.main import main as run_command

    return run_command()
