"""Stops a run through its folder, so it needs neither Redis nor the driver's machine."""

import time
from contextlib import suppress

from ...core.errors import RefusedError
from ...core.run_folder import RunFolder
from ...core.status import read_status
from .ledger import LedgerDownError, open_ledger
from .places import name_of

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.1


def stop_run(run: RunFolder) -> str:
    """Returns once it has saved. Gives what to tell the user."""
    status = read_status(run)
    if not (status.is_live or status.was_cut_short):
        return f"{run.path} is not running: it has {status.state}."
    run.stop_path.touch()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while run.is_locked():
        if time.monotonic() > deadline:
            raise RefusedError(
                f"{run.path} was asked to stop, and has not in {_PATIENCE_SECONDS} s"
            )
        time.sleep(_POLL_SECONDS)
    status = read_status(run)
    if ledger := open_ledger():
        with suppress(LedgerDownError):
            ledger.note(name_of(run), status)
    return f"{run.path} has {status.state} at step {status.env_steps:,}."
