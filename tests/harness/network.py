"""Runs a test in a network namespace with only loopback, for programs that would otherwise call home."""

import fcntl
import os
import re
import socket
import struct
import subprocess
import sys

import pytest

_INSIDE = "TEST_IN_OWN_NETWORK"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
# With process ids of its own too, so that nothing outlives the test and no process is hidden from it.
_UNSHARE = [
    "unshare",
    "--net",
    "--pid",
    "--uts",
    "--kill-child",
    "--mount-proc",
    *["--map-root-user"] * bool(os.geteuid()),
]


def in_own_network(*command):
    # The shell stays as the first process, to reap orphans.
    return [*_UNSHARE, "env", f"{_INSIDE}=1", "sh", "-c", '"$@"; exit $?', "sh", *command]


def is_inside():
    """If so, it brings loopback up."""
    if inside := _INSIDE in os.environ:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return inside


def restart_in_own_network():
    """For a program: returns only inside."""
    if not is_inside():
        os.execvp("unshare", in_own_network(sys.executable, *sys.orig_argv[1:]))


def enter_own_network(request):
    """Outside: runs this test again inside and returns False. Inside: returns True."""
    if is_inside():
        return True
    if subprocess.run(["sh", "-c", " ".join(_UNSHARE) + " true"], capture_output=True).returncode:
        pytest.skip("needs namespaces (unshare --net --pid)")
    inner = subprocess.run(
        in_own_network(sys.executable, "-m", "pytest", "--all", "-q", "-rs", request.node.nodeid),
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert inner.returncode == 0, inner.stdout + inner.stderr
    if skipped := re.search(r"^SKIPPED \S+ \S+ (.*)", inner.stdout, re.MULTILINE):
        pytest.skip(skipped[1])
    assert " passed" in inner.stdout, inner.stdout
    return False
