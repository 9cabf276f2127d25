import glob
import os
import shlex
import time
from pathlib import Path


def eventually(condition, timeout=30):
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never came true: {condition.__code__}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def lines_of(path):
    try:
        return path.read_text().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return []


def matching(folder, pattern):
    """`Path.glob` fails when a folder is removed under it."""
    return [folder / each for each in glob.glob(pattern, root_dir=folder, include_hidden=True)]


def written_pids(path, count=1):
    """Waits for tasks to write their pids to a file."""
    eventually(lambda: len(lines_of(path)) >= count)
    return [int(line) for line in lines_of(path)]


class Gate:
    """Holds a task at a point in its script until the test lets it go on."""

    def __init__(self, folder):
        self.path = folder / f"gate-{os.urandom(4).hex()}"
        self.wait = f"until [ -e {shlex.quote(str(self.path))} ]; do sleep 0.02; done"

    def open(self):
        self.path.touch()
