"""Runs one backend on a thread of its own, so that nothing it does can stall or break its caller."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from app.devices.checks import Nonsense, checked_groups, checked_stats
from app.devices.discovery import Factory
from app.devices.support import Forgiving
from app.domain.hosts import BackendState
from corral.devices import DeviceBackend, DeviceGroup, DeviceGroupStats, NoDevices


@dataclass(frozen=True)
class Findings:
    state: BackendState
    message: str = ""
    groups: Sequence[DeviceGroup] = ()


class Watcher:
    def __init__(self, name: str, factory: Factory, timeout: float) -> None:
        self.name = name
        self.backend: DeviceBackend | None = None
        self.stats: Sequence[DeviceGroupStats] = ()
        self.faults: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        """Each with its device's id."""
        self._factory = factory
        self._timeout = timeout
        self._findings = Findings(BackendState.NOT_ANSWERING, "it has not answered yet")
        self._stats_problem = ""
        self._busy_since: float | None = None
        self._wishes: set[str] = set()
        self._next_look: Future[None] | None = None
        self._asked = threading.Condition()
        # A daemon, so that a call that never returns cannot keep the process from ending.
        threading.Thread(target=self._run, name=f"devices-{name}", daemon=True).start()

    @property
    def busy_for(self) -> float:
        return 0 if (since := self._busy_since) is None else time.monotonic() - since

    @property
    def findings(self) -> Findings:
        if self.busy_for > self._timeout:
            return Findings(BackendState.NOT_ANSWERING, f"a call has not returned in {self._timeout:g}s")
        if self._stats_problem and self._findings.groups:
            return Findings(BackendState.FAILED, self._stats_problem, self._findings.groups)
        return self._findings

    def look(self, *wishes: str) -> Future[None]:
        """Done after a fingerprint that begins later than this call. It can wish for `stats` and to `forgive`."""
        with self._asked:
            self._wishes.update(wishes)
            self._next_look = self._next_look or Future()
            self._asked.notify()
            return self._next_look

    def _run(self) -> None:
        while True:
            with self._asked:
                look = self._asked.wait_for(lambda: self._next_look)
                wishes, self._wishes, self._next_look = self._wishes, set(), None
            self._busy_since = time.monotonic()
            if problem := _problem("fingerprint", lambda: self._fingerprint("forgive" in wishes)):  # noqa: B023
                self._findings = Findings(BackendState.FAILED, problem)
            if "stats" in wishes and self._findings.groups:
                self._stats_problem = _problem("stats", self._sample)
            if self._stats_problem or not self._findings.groups:
                self.stats = ()
            self._busy_since = None
            assert look is not None
            look.set_result(None)

    def _fingerprint(self, forgive: bool) -> None:
        try:
            if self.backend is None:
                self.backend = self._factory()
            if forgive and isinstance(self.backend, Forgiving):
                self.backend.forget_faults()
            groups, why_not = checked_groups(self.backend.fingerprint()), "it found no device"
        except NoDevices as error:
            groups, why_not = [], _one_line(str(error))
        state = BackendState.FOUND if groups else BackendState.NOTHING_FOUND
        self._findings = Findings(state, "" if groups else why_not, groups)

    def _sample(self) -> None:
        assert self.backend is not None
        self.stats = checked_stats(self.backend.stats())
        for group in self.stats:
            for device_id, stats in group.instance_stats.items():
                for fault in stats.faults:
                    self.faults.put((device_id, fault))


def _problem(method: str, call: Callable[[], None]) -> str:
    try:
        call()
    except Nonsense as error:
        return _one_line(f"{method} returned nonsense: {error}")
    except BaseException as error:  # even sys.exit() must not end the thread
        return _one_line(f"{method} raised {type(error).__name__}: {error}")
    return ""


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:500]
