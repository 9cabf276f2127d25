"""What `corral doctor` finds on the machine that it runs on."""

import json
import os
import subprocess

import pytest

from tests.harness.server import CORRAL, clean_environment

IN_OWN_MOUNTS = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]


def doctor(folder, *wrapper):
    """Returns its exit code and the problems that it names."""
    environment = clean_environment(CORRAL_DATA_DIR=folder)
    done = subprocess.run([*wrapper, CORRAL, "doctor", "--json"], env=environment, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["problems"]


def test_it_says_when_no_pseudo_terminal_can_be_opened(make_server):
    without_devpts = [*IN_OWN_MOUNTS, "sh", "-c", 'mount -t tmpfs none /dev/pts && exec "$@"', "sh"]
    if subprocess.run([*without_devpts, "true"], capture_output=True).returncode:
        pytest.skip("needs namespaces (unshare --mount)")
    folder = make_server("cpu-1").start().folder
    assert doctor(folder) == (0, [])
    exit_code, (problem,) = doctor(folder, *without_devpts)
    assert exit_code == 1
    assert "cannot open a pseudo-terminal" in problem
    assert "/dev/pts" in problem
