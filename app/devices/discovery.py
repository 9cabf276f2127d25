"""Chooses the backends for this machine."""

import logging
from importlib.metadata import entry_points

from app.devices.cpu import CpuBackend
from corral.devices import DeviceBackend

log = logging.getLogger(__name__)


def discover_backends() -> list[DeviceBackend]:
    """Every installed backend that finds a device or, if none does, the CPU's."""
    found: list[DeviceBackend] = []
    for entry in entry_points(group="corral.devices"):
        try:
            backend: DeviceBackend = entry.load()()
            if any(group.devices for group in backend.fingerprint()):
                found.append(backend)
        except Exception as error:
            log.warning("The device backend %s failed and is left out: %r", entry.name, error)
    return found or [CpuBackend()]
