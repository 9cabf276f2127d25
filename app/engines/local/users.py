"""Unix users, and letting only some of them into a folder."""

import os
import pwd
import stat
import struct
from collections.abc import Collection
from pathlib import Path

from app.domain.errors import quoted

_ACL_VERSION = 2
_OWNER, _NAMED_USER, _GROUP, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 2**32 - 1


def known_user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def find_user(name: str, may_be_root: bool) -> pwd.struct_passwd:
    if (user := known_user(name)) is None:
        raise ValueError(f"this machine has no Unix user {quoted(name)}; create it with useradd")
    if not may_be_root and 0 in (user.pw_uid, user.pw_gid):
        raise ValueError(f"{quoted(name)} has root's user or group id, which only an admin's work may have")
    return user


def others_can_reach(folder: Path) -> bool:
    return all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents, *folder.resolve().parents))


def let_through(folder: str, uids: Collection[int]) -> None:
    """Only these users may pass through it. It stays root's, so none of them can put a link in its content's place."""
    named = [(_NAMED_USER, 1, uid) for uid in sorted(uids)]
    _set_acl(
        folder, "access", [(_OWNER, 7, _NO_ID), *named, (_GROUP, 0, _NO_ID), (_MASK, 1, _NO_ID), (_OTHER, 0, _NO_ID)]
    )


def share(folder: str) -> None:
    """What is made in it can be changed by anyone who can get there, whatever their umask."""
    os.chmod(folder, 0o777)
    _set_acl(folder, "default", [(tag, 7, _NO_ID) for tag in (_OWNER, _GROUP, _OTHER)])


def _set_acl(folder: str, kind: str, entries: list[tuple[int, int, int]]) -> None:
    packed = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(folder, f"system.posix_acl_{kind}", packed)
