"""A live run as others see it: its status, lease and ticket. It also hears `rollick stop`."""

import json
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core import errors
from ..core.config import Config
from ..core.files import DISK_FULL
from ..core.presets import Settings
from ..core.run_folder import RunFolder
from ..core.status import last_status, steps_per_second, write_status
from .restarts import headline
from .service.ledger import LedgerDownError, open_ledger
from .service.places import Job, name_of
from .service.tickets import Ticket, load_ticket, save_ticket
from .signals import StopRequest

_LISTEN_SECONDS = 0.25
_REPORT_SECONDS = 2.0


class Presence:
    """On a thread of its own, so that neither a long load nor a slow Redis holds up the other."""

    def __init__(self, run: RunFolder, config: Config, stop: StopRequest, **first: Any) -> None:
        self._run, self._stop, self.name = run, stop, name_of(run)
        self.ledger = None if Path(self.name).is_absolute() else open_ledger()
        self.status = replace(last_status(run), env=config.env.id, algo=config.algo, hopeless=False)
        self._ticket: Ticket | None = None
        self._local = False
        self.update(**first)
        self._listen()
        self._report()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="presence", daemon=True)
        self._thread.start()

    def update(self, **changes: Any) -> None:
        self.status = replace(self.status, **changes)

    def file_ticket(self, job: Job | None, local: bool, insisted: Settings) -> None:
        """So that the run can be submitted again."""
        self._local = local
        if not job and (local or not self.ledger):
            return
        words = [f"{key}={json.dumps(value)}" for key, value in insisted.items()]
        words += ["--local"] * local
        ticket = load_ticket(self.name) or Ticket(self.name)
        ticket = replace(ticket, job_id=job.id if job else None, begun=True, words=words)
        if job and not job.is_revival:
            ticket = Ticket(self.name, job.id, job.runtime_env, words)
        save_ticket(ticket)
        self._ticket = ticket

    def record_ending(self, error: BaseException | None, summary: dict[str, Any]) -> None:
        by_hand = isinstance(error, KeyboardInterrupt) or self._stop.signal == signal.SIGINT
        if not self._is_in_place():  # its name, and so its ticket, may be another run's by now
            self.update(state="failed", detail="its folder was moved", hopeless=True)
        elif by_hand or (self._stop.signal and self._run.stop_path.exists()):
            self.update(state="stopped", detail="")
        elif isinstance(error, Exception):
            hopeless = _is_the_runs_own(error, self._local)
            self.update(state="failed", detail=headline(error), hopeless=hopeless)
        elif error or self._stop.signal:
            self.update(state="interrupted", detail="it was shut down")
            if self._ticket:  # an orderly end does not count against it
                save_ticket(replace(self._ticket, revivals=0))
        else:
            speed = steps_per_second(summary)
            self.update(state="finished", detail=summary["stop_reason"], steps_per_second=speed)
            self.update(score=summary["score"] and summary["score"]["mean_return"])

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
        with suppress(errors.FolderLostError):  # the supervisor ends the run
            if self._run.stop_path.exists():
                self._stop.ask(signal.SIGTERM)

    def _is_in_place(self) -> bool:
        with suppress(errors.FolderLostError):
            self._run.check_in_place()
            return True
        return False

    def _report(self) -> None:
        """Training never depends on it."""
        status = self.status
        with suppress(OSError, errors.FolderLostError):
            write_status(self._run, status)
        if self.ledger and self._is_in_place():
            with suppress(LedgerDownError):
                self.ledger.report(self.name, status)


def _is_the_runs_own(error: Exception, local: bool) -> bool:
    """Whether a fault is the run's rather than the cluster's, and so would only come again."""
    if local:  # nothing but the disk and the memory is the cluster's
        is_full = isinstance(error, OSError) and error.errno in DISK_FULL
        return not is_full and not isinstance(error, MemoryError)
    if isinstance(error, errors.GivenUpError):
        return not isinstance(error.__cause__, errors.DiedError | errors.StalledError)
    return isinstance(error, errors.NotFiniteError | errors.RefusedError)
