"""Where a job's named inputs and outputs are, and the names of images."""

import re
from collections.abc import Mapping

from app.domain.errors import quoted

CODE = "code"
"""Stands for a job's copy of its upload, wherever an output can be named."""
_FOLDER_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")
VOLUME_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_IMAGE = re.compile(
    r"[a-zA-Z0-9][\w.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9_.-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII
)
# podman reads these as a place in the server's own files.
_TRANSPORTS = "atomic containers-storage dir docker docker-archive docker-daemon oci oci-archive ostree sif tarball"


def checked_image(name: str) -> str:
    transport, colon, _ = name.partition(":")
    if name and (len(name) > 512 or not _IMAGE.fullmatch(name) or (colon and transport in _TRANSPORTS.split())):
        raise ValueError(f"{quoted(name)} is not an image's name, such as docker.io/library/python:3.12")
    return name


def checked_input_name(name: str) -> str:
    if not _FOLDER_NAME.fullmatch(name):
        raise ValueError("a name should be up to 64 letters, digits and '_', since it becomes part of a variable's")
    return name


def checked_output_name(name: str) -> str:
    if name in (CODE, "DIR"):
        raise ValueError(f"{name} is a name that Corral uses itself; choose another")
    return checked_input_name(name)


def volume_of(place: str) -> str | None:
    """A place is `/absolute/path`, `VOLUME:path`, or a path in the job's output folder."""
    volume, colon, _ = place.partition(":")
    return volume if colon and VOLUME_NAME.fullmatch(volume) else None


def checked_place(place: str) -> str:
    path = place.partition(":")[2] if volume_of(place) else place
    if ".." in path.split("/") or len(place) > 4096:
        raise ValueError(f"{quoted(place)} should have no '..', and at most 4,096 characters")
    return place


def resolved(place: str, volumes: Mapping[str, str]) -> str:
    """An absolute path, or one in the job's output folder. `volumes` must have the one that it names."""
    volume = volume_of(place)
    return f"{volumes[volume]}/{place.partition(':')[2].strip('/')}".rstrip("/") if volume else place


def volume_variable(name: str) -> str:
    return "CORRAL_VOLUME_" + re.sub(r"\W", "_", name)
