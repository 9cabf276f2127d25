import os
import shutil
import subprocess

import pytest

from tests.harness.server import ROOT, clean_environment
from tests.harness.tools import tool

DOCUMENT = ROOT / "openapi/corral.json"


@pytest.fixture
def run(make_server, tmp_path):
    server = make_server("v4-8").start()
    shutil.copytree(ROOT / "examples/sdk", folder := tmp_path / "sdk")

    def run(*command):
        path = f"{os.path.dirname(command[0])}:{os.environ['PATH']}"
        env = clean_environment(CORRAL_URL=server.url, CORRAL_TOKEN=server.token, PATH=path)
        done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (done.returncode, "warn" in done.stdout.lower()) == (0, False), done.stdout
        return done.stdout

    return run


def test_python(run):
    generator = tool("sdk", "openapi-python-client")
    run(
        generator,
        "generate",
        "--path",
        DOCUMENT,
        "--output-path",
        "corral_client",
        "--meta",
        "none",
        "--fail-on-warning",
    )
    assert run(tool("sdk", "python"), "session.py") == "READY SUCCEEDED\n"


def test_typescript(run, tmp_path):
    compiler = tool("typescript", "tsc")
    (tmp_path / "sdk/node_modules").symlink_to(compiler.parents[1] / "node_modules")
    run(tool("typescript", "openapi-typescript"), DOCUMENT, "--output", "corral.d.ts")
    run(compiler, "--strict", "--module", "nodenext", "--target", "es2022", "session.mts")
    assert run("node", "session.mjs") == "READY SUCCEEDED\n"
