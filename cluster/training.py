"""One run, from a request or a run folder to its summary."""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..core.checkpoints import CheckpointStore
from ..core.config import Config
from ..core.errors import DiskFullError
from ..core.loading import Request
from ..core.presets import Settings
from ..core.run_folder import RunFolder, check_usable
from .driver import Driver, Outcome
from .preparing import checked_spec, prepared
from .resuming import check_same_spaces, resumed_request
from .service.places import lasting, runs_folder
from .venue import Venue


def train(
    request: Request,
    out: Path | None = None,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
) -> Outcome:
    """Whatever can be refused is refused before the run folder exists."""
    venue, started = Venue(local, address), started or time.time()
    if out is not None:
        check_usable(out := lasting(out))
    request, spec = prepared(request)
    with ExitStack() as held:

        def create(config: Config) -> RunFolder:
            if out is None:
                run = RunFolder.create_under(runs_folder(), request.name, config)
            else:
                run = RunFolder.create(out, config)
            held.enter_context(_holding(run, venue))
            return run

        return Driver(create, venue, spec).drive(request, started)


def resume(
    path: Path,
    overrides: Settings,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
) -> Outcome:
    """Whatever can be refused is refused before the run folder changes."""
    venue, started = Venue(local, address), started or time.time()
    run = RunFolder.open(lasting(path))
    with _holding(run, venue):
        store = CheckpointStore(run.checkpoints_path)
        checkpoint = store.load()
        request = resumed_request(run, checkpoint, overrides, started)
        spec = checked_spec(request.config)
        if checkpoint:
            check_same_spaces(request.config, spec, checkpoint)
        return Driver(lambda _: run, venue, spec, store, checkpoint).drive(request, started)


@contextmanager
def _holding(run: RunFolder, venue: Venue) -> Iterator[None]:
    try:
        with run.locked():
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"cannot write to {run.path}: {error.strerror}. What was saved before is intact. Make "
            f"room, or move the folder, and carry on with: {venue.resume_command(run)}"
        ) from error
