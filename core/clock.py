"""Measures time for budgets and speeds, with a clock that stops while the process is suspended."""

import os
import resource
import sys
import threading
import time
from functools import cache

_TICK_SECONDS = 0.25
_MAX_GAP_SECONDS = 1.0


def now() -> float:
    """Give seconds since the epoch, less any time that this process was suspended for."""
    return _clock().read()


class _Clock:
    """Ticks in a thread, and takes a long gap between ticks for a pause, as after SIGSTOP."""

    def __init__(self) -> None:
        self._last_tick = time.time(), time.monotonic()
        threading.Thread(target=self._tick, name="clock", daemon=True).start()

    def read(self, max_gap: float = _MAX_GAP_SECONDS) -> float:
        seconds, ticked_at = self._last_tick
        return seconds + min(time.monotonic() - ticked_at, max_gap)

    def _tick(self) -> None:
        while True:
            before = _wakeups()
            time.sleep(_TICK_SECONDS)
            # Native code that holds the GIL also delays a tick. But a thread that waits for the GIL
            # wakes at every switch interval, and a suspended one never does.
            waited = 2 * sys.getswitchinterval() * (_wakeups() - before)
            self._last_tick = self.read(_MAX_GAP_SECONDS + waited), time.monotonic()


def _wakeups() -> int:
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw


_clock = cache(_Clock)
os.register_at_fork(after_in_child=_clock.cache_clear)  # the thread does not survive a fork
