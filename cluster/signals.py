"""Ctrl-C, SIGTERM and a closed terminal ask a run to save and stop. A second Ctrl-C leaves."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 0.02  # `timeout` and some launchers deliver one signal twice


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Enter this after Ray has started, since Ray installs a handler of its own."""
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
def sheltering_children() -> Iterator[None]:
    """Processes started inside do not hear the stop signals, nor do those that they start.

    Sent to a whole process group or service, a signal would end them before the run had saved.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_shelter() -> None:
    """For a process with environments, which must be able to end the children that they start."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM, signal.SIGHUP})
