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


def enter_own_network(request):
    """Outside: runs this test again inside and returns False. Inside: returns True."""
    if os.environ.get(_INSIDE):
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    # With process ids of its own too, so that nothing outlives the test and no process is hidden from it.
    unshare = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    unshare += [] if os.geteuid() == 0 else ["--map-root-user"]
    if subprocess.run(["sh", "-c", " ".join(unshare) + " true"], capture_output=True).returncode:
        pytest.skip("needs namespaces (unshare --net --pid)")
    inner = subprocess.run(
        [*unshare, sys.executable, "-m", "pytest", "--all", "-q", "-rs", request.node.nodeid],
        env={**os.environ, _INSIDE: "1"},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert inner.returncode == 0, inner.stdout + inner.stderr
    if skipped := re.search(r"^SKIPPED \S+ \S+ (.*)", inner.stdout, re.MULTILINE):
        pytest.skip(skipped[1])
    assert " passed" in inner.stdout, inner.stdout
    return False
