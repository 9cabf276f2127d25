import subprocess
import tempfile

import pytest

from tests.harness.lab import Lab
from tests.harness.network import enter_own_network


@pytest.fixture
def lab(request, make_server, tmp_path):
    """Not started yet. Outside the namespaces it is None, and the test has already passed inside them."""
    if not enter_own_network(request):
        yield None
        return
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    # Ray needs a short path.
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as scratch:
        made = Lab(make_server, tmp_path, scratch)
        yield made
        made.close()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return True if pyfuncitem.funcargs.get("lab", "unused") is None else None
