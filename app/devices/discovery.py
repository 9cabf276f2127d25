"""The backends that this installation has."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint, entry_points

from app.devices.support import BackendOptions
from corral.devices import DeviceBackend

Factory = Callable[[], DeviceBackend]


def accelerator_backends(options: BackendOptions) -> dict[str, Factory]:
    """By name. Nothing is imported until its factory is called, since even that can fail or hang."""
    factories: dict[str, Factory] = {"nvidia": partial(_nvidia, options), "tpu": partial(_tpu, options)}
    for entry in sorted(entry_points(group="corral.devices"), key=lambda entry: entry.name):
        taken = entry.name in factories or entry.name == "cpu"
        factories[f"{entry.name} ({entry.module})" if taken else entry.name] = partial(_installed, entry)
    return factories


def _nvidia(options: BackendOptions) -> DeviceBackend:
    from app.devices.nvidia.backend import NvidiaBackend

    return NvidiaBackend(options)


def _tpu(options: BackendOptions) -> DeviceBackend:
    from app.devices.tpu.backend import TpuBackend

    return TpuBackend(options)


def _installed(entry: EntryPoint) -> DeviceBackend:
    backend: DeviceBackend = entry.load()()
    return backend
