"""A GPU's current readings."""

from typing import Any

import pynvml

from app.devices.nvidia.cards import Unit
from app.devices.nvidia.nvml import ask, memory_info
from app.devices.support import MIB
from corral.devices import DeviceProcess, StatObject, StatValue

_ECC_KINDS = {
    "correctedErrors": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
    "uncorrectedErrors": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
}


def card_stats(whole: Unit) -> StatObject:
    """What a GPU's slices have in common."""
    handle, found = whole.handle, {}
    degrees = ask(pynvml.nvmlDeviceGetTemperatureV, handle, pynvml.NVML_TEMPERATURE_GPU)
    if degrees is None:
        degrees = ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    if degrees is not None:
        found["temperature"] = StatValue(degrees, unit="C")
    if (milliwatts := ask(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
        limit = whole.attributes.get("power")
        found["power"] = StatValue(milliwatts / 1000, float(limit.value) if limit else None, "W")
    ecc = {
        name: StatValue(count, description="Since the driver was loaded")
        for name, kind in _ECC_KINDS.items()
        if (count := ask(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, pynvml.NVML_VOLATILE_ECC)) is not None
    }
    return StatObject(found, {"ecc": StatObject(ecc)} if ecc else {})


def unit_stats(handle: Any) -> dict[str, StatValue]:
    found = {}
    if rates := ask(pynvml.nvmlDeviceGetUtilizationRates, handle):
        found["utilization"] = StatValue(rates.gpu, unit="%", description="Time in which a kernel ran")
        found["memoryActivity"] = StatValue(rates.memory, unit="%", description="Time in which memory was accessed")
    if memory := memory_info(handle):
        found["memory"] = StatValue(memory.used // MIB, memory.total // MIB, "MiB")
    return found


def processes(handle: Any) -> list[DeviceProcess] | None:
    running = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    return None if running is None else [DeviceProcess(each.pid, each.usedGpuMemory) for each in running]
