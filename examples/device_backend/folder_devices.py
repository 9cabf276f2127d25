"""An example backend. Each JSON file in the folder $FOLDER_DEVICES is a simulated device.

pip install examples/device_backend
mkdir /tmp/boards && echo '{"load": 40}' > /tmp/boards/board0.json
FOLDER_DEVICES=/tmp/boards corral serve

A file may hold `load` (a percentage), `pids` (its users) and `fault` (why it is broken).
"""

import json
import os
import time
from pathlib import Path

from corral.devices import (
    Attribute,
    Device,
    DeviceGroup,
    DeviceGroupStats,
    DeviceProcess,
    DeviceStats,
    NoDevices,
    Reservation,
    StatObject,
    StatValue,
)

IDENTITY = ("example", "board", "Folder board (simulated)")


class FolderBackend:
    def fingerprint(self):
        devices = [Device(name, "fault" not in state, state.get("fault", "")) for name, state in self._read().items()]
        return [DeviceGroup(*IDENTITY, devices, {"family": Attribute("board"), "simulated": Attribute(True)})]

    def reserve(self, device_ids):
        return Reservation(envs={"VISIBLE_BOARDS": ",".join(device_ids)})

    def stats(self):
        readings = {}
        for name, state in self._read().items():
            values = {"utilization": StatValue(state["load"], unit="%")} if "load" in state else {}
            processes = [DeviceProcess(pid) for pid in state.get("pids", ())]
            readings[name] = DeviceStats(values.get("utilization"), StatObject(values), time.time(), processes)
        return [DeviceGroupStats(*IDENTITY, readings)]

    def _read(self):
        if not (folder := os.environ.get("FOLDER_DEVICES")):
            raise NoDevices("FOLDER_DEVICES is not set")
        return {path.stem: json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))}
