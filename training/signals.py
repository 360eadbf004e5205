"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to save and stop. A second Ctrl-C exits."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 0.02  # `timeout` and some launchers deliver one signal twice


class StopRequest:
    """Remembers the first signal that asked the run to stop."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle the stop signals. Enter this after Ray starts, as Ray installs its own handler."""
        heard = set(_SIGNALS if threading.current_thread() is threading.main_thread() else ())
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under `nohup`
            heard.discard(signal.SIGHUP)
        before = {number: signal.signal(number, self._handle) for number in heard}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def ask(self, number: int) -> None:
        if self.signal is None:
            self.signal, self._asked_at = number, time.monotonic()

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.signal is None:
            self.ask(number)
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def blocking_stop_signals() -> Iterator[None]:
    """Block the stop signals for the processes that are started inside, and their descendants.

    Sent to a whole process group or service, a signal would end them before the run had saved.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock_stop_signals() -> None:
    """Unblock SIGTERM and SIGHUP, so that environments can end the children that they start."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM, signal.SIGHUP})
