"""Starts a task's first process, and says in plain words why it could not."""

import errno
import os
import subprocess

from app.engines.local.supervisor.protocol import StartOrder


class CannotStart(Exception):
    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def prepare_files(order: StartOrder) -> None:
    try:
        for folder in order["folders"]:
            os.makedirs(folder, exist_ok=True)
        for path, text in order["files"].items():
            with open(path, "w", encoding="utf-8", newline="") as file:
                file.write(text)
    except OSError as error:
        raise CannotStart(f"cannot create {error.filename or 'its files'}: {error.strerror}") from None


def spawn(order: StartOrder) -> tuple["subprocess.Popen[bytes]", dict[str, int]]:
    """Returns the process and the reading ends of its output."""
    pipes: list[tuple[int, int]] = []
    try:
        for _ in range(2):
            pipes.append(os.pipe())
        process = subprocess.Popen(
            order["argv"],
            cwd=order["cwd"],
            env=order["env"],
            stdout=pipes[0][1],
            stderr=pipes[1][1],
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        for reading, _ in pipes:
            os.close(reading)
        raise _explained(error, order) from None
    finally:
        for _, writing in pipes:
            os.close(writing)
    for reading, _ in pipes:
        os.set_blocking(reading, False)
    return process, {"stdout": pipes[0][0], "stderr": pipes[1][0]}


def _explained(error: OSError | ValueError, order: StartOrder) -> CannotStart:
    program, cwd = order["argv"][0], order["cwd"]
    if not isinstance(error, OSError):
        return CannotStart(f"cannot run {program[:200]!r}: {error}")
    if not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
        return CannotStart(f"cannot enter the working directory {cwd!r}: {error.strerror}")
    if error.errno == errno.ENOENT:
        if "/" not in program:
            hint = "; give its arguments as items of the list" if " " in program else ""
            return CannotStart(f"the program {program[:200]!r} was not found on the task's PATH{hint}", 127)
        if os.path.exists(os.path.join(cwd, program)):
            return CannotStart(f"the interpreter on the first line of {program!r} was not found", 127)
        return CannotStart(f"the program {program[:200]!r} was not found", 127)
    hints = {errno.EACCES: "; is it executable?", errno.ENOEXEC: "; a script needs a first line such as #!/bin/sh"}
    return CannotStart(f"cannot run {program[:200]!r}: {error.strerror}{hints.get(error.errno or 0, '')}", 126)
