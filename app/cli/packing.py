"""Makes a tar stream of a folder, less what git would ignore. The same content always gives the same bytes."""

import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from app.cli.client import CommandError
from app.cli.output import note

_CHUNK = 2**20
_IGNORE_FILES = (".gitignore", ".corralignore")


class Member(NamedTuple):
    path: Path
    header: tarfile.TarInfo


class _Rules(NamedTuple):
    folder: str
    patterns: GitIgnoreSpec


def members_of(top: Path) -> Iterator[Member]:
    repository = next((folder for folder in (top, *top.parents) if (folder / ".git").exists()), top)
    rules = _rules_in(repository, [".git/info/exclude"])
    for folder in reversed([each for each in top.parents if each.is_relative_to(repository)]):
        rules += _rules_in(folder, _IGNORE_FILES)
    # Whoever runs a job in an ignored folder means to send it.
    if top != repository and _is_ignored(rules, f"{top}/"):
        rules = []
    try:
        yield from _walk(top, top, rules)
    except OSError as error:
        raise _unreadable(error) from None


def tar_stream(members: Sequence[Member]) -> Iterator[bytes]:
    for path, header in members:
        yield header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        if header.size:
            yield from _content(path, header.size)
            yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _walk(top: Path, folder: Path, outer: Sequence[_Rules]) -> Iterator[Member]:
    rules = [*outer, *_rules_in(folder, _IGNORE_FILES)]
    for path in sorted(folder.iterdir()):
        facts, header = path.lstat(), tarfile.TarInfo(str(path.relative_to(top)))
        is_folder = stat.S_ISDIR(facts.st_mode)
        if path.name == ".git" or _is_ignored(rules, str(path) + "/" * is_folder):
            continue
        if is_folder and os.path.exists(path / "pyvenv.cfg"):
            note(f"leaving out {header.name}, a virtual environment, which would not work in a copy")
            continue
        if is_folder:
            header.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(facts.st_mode):
            header.type, header.linkname = tarfile.SYMTYPE, _link_target(top, path)
        elif stat.S_ISREG(facts.st_mode):
            header.size = facts.st_size
        else:
            continue
        header.mode = 0o755 if facts.st_mode & stat.S_IXUSR else 0o644
        yield Member(path, header)
        if is_folder:
            yield from _walk(top, path, rules)


def _link_target(top: Path, link: Path) -> str:
    if not (real := Path(os.path.realpath(link))).is_relative_to(top):
        raise CommandError(
            f"{link.relative_to(top)} is a link that leads out of the folder, and cannot be uploaded; "
            "list it in .gitignore or .corralignore, and bring what it leads to with --input"
        )
    return os.path.relpath(real, link.parent)


def _rules_in(folder: Path, names: Sequence[str]) -> list[_Rules]:
    patterns = GitIgnoreSpec([])
    for file in (folder / name for name in names if os.path.isfile(folder / name)):
        for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
            try:
                patterns += GitIgnoreSpec.from_lines([line])
            except ValueError:
                # As git does with a malformed pattern.
                continue
    return [_Rules(f"{folder}/".replace("//", "/"), patterns)] if len(patterns) else []


def _is_ignored(rules: Sequence[_Rules], path: str) -> bool:
    """The nearest file that says anything decides."""
    verdicts = (each.patterns.check_file(path.removeprefix(each.folder)).include for each in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _content(path: Path, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while size:
                if not (data := file.read(min(size, _CHUNK))):
                    raise CommandError(f"{path} shrank while it was being sent; try again, or list it in .corralignore")
                size -= len(data)
                yield data
    except OSError as error:
        raise _unreadable(error) from None


def _unreadable(error: OSError) -> CommandError:
    return CommandError(f"cannot upload {error.filename}: {error.strerror}; list it in .gitignore or .corralignore")
