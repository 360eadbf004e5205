"""Publishes a live run's status to other processes, and watches for `rollick stop`."""

import signal
import threading
import time
from contextlib import suppress
from typing import Any

from ..core.config.settings import Config
from ..core.errors import (
    DiedError,
    FolderLostError,
    NotFiniteError,
    RefusedError,
    RestartLimitError,
    StalledError,
)
from ..core.storage.files import DISK_FULL
from ..core.storage.run_folder import RunFolder
from ..core.storage.status import RunState, last_status, steps_per_second, write_status
from .hooks import RunHooks
from .restarts import headline
from .signals import StopRequest

_POLL_SECONDS = 0.25
_REPORT_SECONDS = 2.0


class StatusReporter:
    """Reports from its own thread, so that a busy run and a slow hook never delay each other."""

    def __init__(
        self, run: RunFolder, config: Config, stop: StopRequest, hooks: RunHooks, state: RunState
    ) -> None:
        self._run, self._stop, self._hooks, self.status = run, stop, hooks, last_status(run)
        self.update(
            state=state, detail="", env=config.env.id, algo=config.algo, not_retryable=False
        )
        self._check_stop_file()
        self._report()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="status", daemon=True)
        self._thread.start()

    def update(self, **changes: Any) -> None:
        self.status = self.status.changed(**changes)

    def record_ending(
        self, error: BaseException | None, summary: dict[str, Any], local: bool
    ) -> None:
        by_hand = isinstance(error, KeyboardInterrupt) or self._stop.signal == signal.SIGINT
        if not self._is_in_place():
            self.update(state="failed", detail="its folder was moved", not_retryable=True)
        elif by_hand or (self._stop.signal and self._run.stop_path.exists()):
            self.update(state="stopped", detail="")
        elif isinstance(error, Exception):
            own = _is_the_runs_own(error, local)
            self.update(state="failed", detail=headline(error), not_retryable=own)
        elif error or self._stop.signal:
            self.update(state="interrupted", detail="it was shut down")
            self._hooks.on_shutdown()
        else:
            speed = steps_per_second(summary)
            self.update(state="finished", detail=summary["stop_reason"], steps_per_second=speed)
            self.update(score=summary["score"] and summary["score"]["mean_return"])

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._report()

    def _loop(self) -> None:
        reported_at = time.monotonic()
        while not self._closed.wait(_POLL_SECONDS):
            self._check_stop_file()
            if time.monotonic() - reported_at >= _REPORT_SECONDS:
                self._report()
                reported_at = time.monotonic()

    def _check_stop_file(self) -> None:
        with suppress(FolderLostError):  # the supervisor ends the run
            if self._run.stop_path.exists():
                self._stop.ask(signal.SIGTERM)

    def _is_in_place(self) -> bool:
        with suppress(FolderLostError):
            self._run.check_in_place()
            return True
        return False

    def _report(self) -> None:
        """Publish the status. A failure to write it is ignored, since training does not need it."""
        status = self.status
        with suppress(OSError, FolderLostError):
            write_status(self._run, status)
        if self._is_in_place():  # or its name may be another run's by now
            self._hooks.on_status(status)


def _is_the_runs_own(error: Exception, local: bool) -> bool:
    """Say whether a fault is the run's rather than the cluster's, and so would only recur."""
    if local:  # only a lack of disk or memory can be the cluster's fault
        is_full = isinstance(error, OSError) and error.errno in DISK_FULL
        return not is_full and not isinstance(error, MemoryError)
    if isinstance(error, RestartLimitError):
        return not isinstance(error.__cause__, DiedError | StalledError)
    return isinstance(error, NotFiniteError | RefusedError)
