"""A small file system of the test's own, which can be filled. It takes root, and a mount namespace to keep it in."""

import contextlib
import itertools
import os
import shutil
import subprocess

import pytest

_ROOMY = "size=4g,nr_inodes=4m"


class Disk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"{_ROOMY},mode=755", "tmpfs", path], check=True)

    def remove(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextlib.contextmanager
    def full(self, of_files=False):
        """Out of space or, with `of_files`, out of inodes."""
        (ballast := self.path / "ballast").mkdir()
        now = os.statvfs(self.path)
        size, files = (now.f_blocks - now.f_bfree) * now.f_frsize + 2**26, now.f_files - now.f_ffree + 500
        self._resize(f"nr_inodes={files}" if of_files else f"size={size}")
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (ballast / str(number)).write_bytes(b"" if of_files else bytes(2**20))
        try:
            yield
        finally:
            shutil.rmtree(ballast)
            self._resize(_ROOMY)

    def _resize(self, options):
        subprocess.run(["mount", "-o", f"remount,{options}", self.path], check=True)


def need_root():
    if os.geteuid():
        pytest.skip("needs root, to mount a small file system")
