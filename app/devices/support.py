"""What the built-in backends share."""

import contextlib
import json
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

MIB = 2**20


@dataclass(frozen=True)
class BackendOptions:
    state_folder: Path | None = None
    """Where to keep what must outlast this process."""
    sysfs: Path = Path("/sys")
    devfs: Path = Path("/dev")
    jax_python: str = ""
    tpu_slice: str = ""


@runtime_checkable
class Inspectable(Protocol):
    """A backend that learns more by opening its devices, which it may do only while nobody else wants them."""

    wants_inspection: bool
    remark: str

    def inspect(self) -> None: ...


@runtime_checkable
class Forgiving(Protocol):
    def forget_faults(self) -> None:
        """An admin says that the devices have been repaired."""


class StateFile:
    """A JSON object that is worth keeping but can be lost: damage reads as empty, and a failed write is ignored."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._path = folder / f"{name}.json" if folder else None

    def load(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            if self._path and isinstance(found := json.loads(self._path.read_bytes()), dict):
                return found
        return {}

    def save(self, state: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            if self._path:
                self._path.parent.mkdir(exist_ok=True)
                (draft := self._path.with_suffix(f".{os.getpid()}")).write_text(json.dumps(state))
                draft.replace(self._path)


def read_text(path: Path | str) -> str:
    """Empty if the file is not there or not readable."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def pci_address(text: str) -> str:
    """In the form that sysfs uses: `0000:3b:00.0`."""
    *domain, bus, slot = text.lower().split(":")
    return f"{int(domain[0], 16) if domain else 0:04x}:{bus}:{slot}"


def pci_functions(sysfs: Path, vendor: str) -> list[Path]:
    return sorted(path for path in sysfs.glob("bus/pci/devices/*") if read_text(path / "vendor") == vendor)


def own_name() -> str:
    return re.sub(r"[^a-z0-9-]", "-", socket.gethostname().split(".")[0].lower()) or "localhost"
