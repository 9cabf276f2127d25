import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness.containers import Podman  # noqa: E402
from tests.harness.postgres import Postgres, find_binaries  # noqa: E402
from tests.harness.server import Server  # noqa: E402
from tests.harness.waiting import Gate  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the heavy tests")
    parser.addoption("--no-skips", action="store_true", help="fail if a test is skipped")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("heavy")])
        items[:] = [item for item in items if not item.get_closest_marker("heavy")]


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def postgres():
    if (binaries := find_binaries()) is None:
        pytest.skip("needs PostgreSQL's initdb (Debian: apt-get install postgresql)")
    cluster = Postgres(binaries)
    yield cluster
    cluster.remove()


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database_url(request):
    """Makes an empty database of each kind in turn."""
    return request.getfixturevalue("postgres").new_database if request.param == "postgresql" else lambda: None


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, new_database_url):
    server = Server(
        tmp_path_factory.mktemp("shared") / "data",
        "4xv4-8",
        "2xh100-8@gpus",
        "a100-2@gpus",
        "cpu-1@one",
        database_url=new_database_url(),
        config='[nodes]\ngrace_period = "0.5s"',
        env={"SERVER_ONLY": "must not leak"},
    ).start()
    yield server
    server.close()


@pytest.fixture
def server(shared_server):
    """An idle server, on each database in turn."""
    shared_server.api.new_project()
    yield shared_server
    shared_server.api.clear()


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def make_server(tmp_path):
    """Makes servers that the test has to itself. They are not started yet."""
    numbers = itertools.count()
    with contextlib.ExitStack() as cleanup:

        def make(*simulate, folder=None, **options):
            made = Server(folder or tmp_path / f"data-{next(numbers)}", *simulate, **{"forked": True} | options)
            cleanup.callback(made.close)
            return made

        yield make


@pytest.fixture
def curl():
    if not shutil.which("curl"):
        pytest.skip("needs curl")


@pytest.fixture
def gate(tmp_path):
    made = Gate(tmp_path)
    yield made
    made.open()


@pytest.fixture
def open_folder():
    """One that every user can reach."""
    os.chmod(folder := Path(tempfile.mkdtemp(prefix="corral-open-")), 0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def podman():
    made = Podman()
    yield made
    made.remove()
