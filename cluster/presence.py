"""A live run as others see it: its status file and its lease. It also hears `rollick stop`."""

import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.config import Config
from ..core.run_folder import RunFolder
from ..core.status import last_status, write_status
from .service.ledger import LedgerDownError, open_ledger
from .service.places import name_of
from .signals import StopRequest

_LISTEN_SECONDS = 0.25
_REPORT_SECONDS = 2.0


class Presence:
    """On a thread of its own, so that neither a long load nor a slow Redis holds up the other."""

    def __init__(self, run: RunFolder, config: Config, stop: StopRequest, **first: Any) -> None:
        self._run, self._stop, self.name = run, stop, name_of(run)
        self.ledger = None if Path(self.name).is_absolute() else open_ledger()
        self.status = replace(last_status(run), env=config.env.id, algo=config.algo, hopeless=False)
        self.update(**first)
        self._listen()
        self._report()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="presence", daemon=True)
        self._thread.start()

    def update(self, **changes: Any) -> None:
        self.status = replace(self.status, **changes)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._report()

    def _keep_up(self) -> None:
        reported_at = time.monotonic()
        while not self._closed.wait(_LISTEN_SECONDS):
            self._listen()
            if time.monotonic() - reported_at >= _REPORT_SECONDS:
                self._report()
                reported_at = time.monotonic()

    def _listen(self) -> None:
        if self._run.stop_path.exists():
            self._stop.ask(signal.SIGTERM)

    def _report(self) -> None:
        """Training never depends on it."""
        status = self.status
        with suppress(OSError):
            write_status(self._run, status)
        if self.ledger:
            with suppress(LedgerDownError):
                self.ledger.report(self.name, status)
