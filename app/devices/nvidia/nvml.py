"""Calls into NVML, any of which a card or an old driver may lack."""

from collections.abc import Callable
from typing import Any

import pynvml

_UNREACHABLE = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "the driver has lost it; it may have fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "the driver says that it needs a reset",
}


class Unreachable(Exception):
    """The GPU does not answer."""


def ask(call: Callable[..., Any], *arguments: Any) -> Any:
    """None if there is no such reading. Raises Unreachable if the GPU itself is gone."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNREACHABLE:
            raise Unreachable(_UNREACHABLE[error.value]) from None
        return None


def memory_info(handle: Any) -> Any:
    """The newer form leaves the driver's own reserve out of `used`."""
    return ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2) or ask(
        pynvml.nvmlDeviceGetMemoryInfo, handle
    )
