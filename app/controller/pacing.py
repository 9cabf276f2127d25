"""When the controller takes its next step. A commit costs far more than what is in it, so news may wait for more."""

import asyncio
import time
from collections.abc import Callable

# Nothing waits for the news that a job's task has started, so it goes with the next commit if one comes soon.
_START_NEWS_DELAY = 0.02
# Other news of tasks is acted on no sooner than this after a step.
_LEAST_GAP = 0.008
# After so many requests at such short gaps, they and tasks' news share a step, which comes this often.
_BURST_LENGTH, _BURST_GAP, _BURST_STEP = 8, 0.02, 0.014
# It is later if no request comes to share its commit.
_LONGEST_BURST_STEP = 0.021


class Pacer:
    def __init__(self, ask_for_step: Callable[[], None]) -> None:
        self._ask_for_step = ask_for_step
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._last_step = self._last_request = 0.0
        self._streak = 0

    @property
    def in_a_burst(self) -> bool:
        return self._streak >= _BURST_LENGTH and time.monotonic() < self._last_request + _BURST_GAP

    def request_came(self) -> bool:
        """Returns whether a step should share its commit."""
        now, before = time.monotonic(), self._last_request
        self._last_request, self._streak = now, self._streak + 1 if now - before < _BURST_GAP else 0
        return self._streak < _BURST_LENGTH or now >= self._last_step + _BURST_STEP

    def task_started(self) -> None:
        self._step_by(time.monotonic() + _START_NEWS_DELAY)

    def task_changed(self, devices_run_dry: bool) -> None:
        if self.in_a_burst:
            self.await_the_bursts_step()
        elif devices_run_dry:
            self._ask_for_step()
        else:
            self._step_by(self._last_step + _LEAST_GAP)

    def await_the_bursts_step(self) -> None:
        self._step_by(self._last_step + _LONGEST_BURST_STEP)

    def step_began(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def step_ended(self) -> None:
        self._last_step = time.monotonic()

    def _step_by(self, deadline: float) -> None:
        if (wait := deadline - time.monotonic()) <= 0:
            self._ask_for_step()
        elif self._timer is None or deadline < self._deadline:
            if self._timer:
                self._timer.cancel()
            self._timer, self._deadline = asyncio.get_running_loop().call_later(wait, self._ring), deadline

    def _ring(self) -> None:
        self._timer = None
        self._ask_for_step()
