"""The driver's own libraries, which no image has and which must match the host's kernel module."""

import functools
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from corral.devices import Mount

_LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|nvcuvid|nvidia-(ml|ptxjitcompiler|nvvm\w*|gpucomp|encode|opencl))\.so\..+"
)
# NVIDIA's images look in the first, and the loader of Debian's and Ubuntu's in the second.
_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/lib")


@functools.cache
def driver_mounts() -> Sequence[Mount]:
    """They lie beside NVML, which this process has loaded."""
    loaded = re.search(r" (/.*)/libnvidia-ml\.so[0-9.]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    libraries = sorted(path for path in Path(loaded[1]).iterdir() if _LIBRARY.fullmatch(path.name)) if loaded else []
    mounts = [
        Mount(f"{folder}/{path.name}", str(path.resolve()), read_only=True)
        for path in libraries
        if path.exists()
        for folder in _FOLDERS
    ]
    if tool := shutil.which("nvidia-smi"):
        mounts.append(Mount("/usr/local/bin/nvidia-smi", tool, read_only=True))
    return mounts
