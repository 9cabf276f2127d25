"""XID events: which are a program's fault, and which take a GPU out of service until it has been reset."""

from collections import Counter, defaultdict
from typing import Any

import pynvml

from app.devices.nvidia.nvml import ask
from app.devices.support import StateFile, read_text

_BROKEN = {
    48: "a double-bit memory error; it needs a reset",
    62: "its controller halted; it needs a reset",
    64: "a memory row could not be remapped; it needs a reset",
    74: "an NVLink error; it needs a reset",
    79: "it fell off the bus; restart the machine",
    95: "an uncontained memory error; it needs a reset",
    119: "its firmware timed out; it needs a reset",
    120: "its firmware failed; it needs a reset",
    140: "an unrecovered memory error; it needs a reset",
}
_PROGRAMS = {
    13: "an engine exception",
    31: "a memory page fault",
    43: "a stopped channel",
    45: "a forced clean-up",
    68: "a video decoder error",
    94: "a contained memory error",
    109: "a context switch timeout",
}
_MOST_EVENTS_AT_ONCE = 256
_MOST_FAULTS_KEPT = 8


class XidLog:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._boot_id = read_text("/proc/sys/kernel/random/boot_id")
        stored = file.load()
        self._verdicts: dict[str, Any] = stored.get("gpus", {}) if stored.get("boot_id") == self._boot_id else {}
        self._events: Any = None
        self._program_faults: defaultdict[str, list[str]] = defaultdict(list)
        self.counts: Counter[str] = Counter()
        self.latest: dict[str, int] = {}

    def listen_to(self, handle: Any) -> None:
        self._events = self._events or ask(pynvml.nvmlEventSetCreate)
        if self._events:
            ask(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events)

    def stop_listening(self) -> None:
        """NVML has been shut down, and its event set with it."""
        self._events = None

    def collect(self, uuids: dict[int, str]) -> None:
        """`uuids` is by `address_of` a handle, because a lost GPU no longer tells its own."""
        for _ in range(_MOST_EVENTS_AT_ONCE if self._events else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except pynvml.NVMLError:
                return
            if uuid := uuids.get(address_of(event.device)):
                self._note(uuid, int(event.eventData))

    def verdict(self, uuid: str) -> str:
        return str(self._verdicts.get(uuid, {}).get("description", ""))

    def note_energy(self, uuid: str, energy: int | None) -> None:
        """The energy counter starts again when a GPU is reset, which is how a repair shows."""
        verdict = self._verdicts[uuid]
        if energy is not None and verdict.get("energy") is None:
            verdict["energy"] = energy
            self._save()
        elif energy is not None and energy < verdict["energy"]:
            self.forgive(uuid)

    def forgive(self, *uuids: str) -> None:
        """With no ids, every GPU."""
        if [self._verdicts.pop(uuid) for uuid in uuids or list(self._verdicts) if uuid in self._verdicts]:
            self._save()

    def take_program_faults(self, uuid: str) -> list[str]:
        return self._program_faults.pop(uuid, [])

    def _note(self, uuid: str, xid: int) -> None:
        self.counts[uuid] += 1
        self.latest[uuid] = xid
        if xid in _BROKEN:
            self._verdicts[uuid] = {"description": f"XID {xid}: {_BROKEN[xid]}"}
            self._save()
        elif xid in _PROGRAMS and len(faults := self._program_faults[uuid]) < _MOST_FAULTS_KEPT:
            faults.append(f"XID {xid}, {_PROGRAMS[xid]}")

    def _save(self) -> None:
        self._file.save({"boot_id": self._boot_id, "gpus": self._verdicts})


def address_of(handle: Any) -> int:
    return int.from_bytes(bytes(handle), "little")
