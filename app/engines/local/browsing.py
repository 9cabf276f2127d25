"""Opens a job's files with its user's rights, following no link that it has made."""

import asyncio
import errno
import os
import pwd
import stat
from collections.abc import Sequence

from app.domain.files import FileInfo, FileType
from app.engines.local.users import with_rights_of

_FOLDER = os.O_PATH | os.O_DIRECTORY


class LocalFile:
    def __init__(self, descriptor: int, info: FileInfo) -> None:
        self._file = open(descriptor, "rb", buffering=0)  # noqa: SIM115
        self.info = info

    async def read(self, offset: int, limit: int) -> bytes:
        return await asyncio.to_thread(lambda: os.pread(self._file.fileno(), limit, offset))

    def close(self) -> None:
        self._file.close()


def browse(own: str, root: str, path: Sequence[str], user: pwd.struct_passwd | None) -> LocalFile | list[FileInfo]:
    """`root` is absolute, or lies in `own`, which the user may have no way to by its path."""
    start = os.open("/" if root.startswith("/") else own, _FOLDER)
    try:
        with with_rights_of(user):
            real = os.path.realpath(root, strict=True) if root.startswith("/") else root
            parts = [part for part in (*real.split("/"), *path) if part not in ("", ".")]
            # What is there would be the server's own, whoever asks.
            if root.startswith("/") and parts[:1] in (["proc"], ["sys"], ["dev"]) and parts[:2] != ["dev", "shm"]:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return _open(start, parts or ["."])
    finally:
        os.close(start)


def _open(start: int, parts: Sequence[str]) -> LocalFile | list[FileInfo]:
    folder = os.dup(start)
    try:
        for part in parts[:-1]:
            folder, outer = os.open(part, _FOLDER | os.O_NOFOLLOW, dir_fd=folder), folder
            os.close(outer)
        found = os.open(parts[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    finally:
        os.close(folder)
    if (info := _described(parts[-1], os.fstat(found))).type is FileType.FILE:
        return LocalFile(found, info)
    try:
        return _entries(found)
    finally:
        os.close(found)


def _entries(folder: int) -> list[FileInfo]:
    found = []
    for name in os.listdir(folder):
        try:
            found.append(_described(name, os.stat(name, dir_fd=folder, follow_symlinks=False)))
        except FileNotFoundError:
            continue
    return sorted(found)


def _described(name: str, facts: os.stat_result) -> FileInfo:
    kinds = {stat.S_IFREG: FileType.FILE, stat.S_IFDIR: FileType.FOLDER}
    text = os.fsencode(name).decode(errors="replace")
    kind = kinds.get(stat.S_IFMT(facts.st_mode), FileType.OTHER) if text == name else FileType.OTHER
    # A task can give its files any time at all.
    time = min(max(0, facts.st_mtime_ns // 1000), 2**57)
    return FileInfo(text, kind, facts.st_size if kind is FileType.FILE else 0, time)
