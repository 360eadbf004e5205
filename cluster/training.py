"""One run, from a request or a run folder to its summary."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..core import clock
from ..core.config import Config
from ..core.errors import DiskFullError
from ..core.files import DISK_FULL
from ..core.loading import Request
from ..core.presets import Settings
from ..core.run_folder import RunFolder, check_usable
from .driver import Driver, Outcome
from .preparing import prepared
from .resuming import resumption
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
    venue, started = Venue(local, address), started or clock.now()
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
    venue, started = Venue(local, address), started or clock.now()
    run = RunFolder.open(lasting(path))
    with _holding(run, venue):
        store = run.checkpoints()
        request, spec, checkpoint = resumption(run, store.load(), overrides, started)
        return Driver(lambda _: run, venue, spec, store, checkpoint).drive(request, started)


@contextmanager
def _holding(run: RunFolder, venue: Venue) -> Iterator[None]:
    try:
        with run.locked():
            try:
                yield
            except OSError:
                run.check_in_place()  # its loss would be the cause
                raise
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise DiskFullError(
            f"cannot write to {run.path}: {error.strerror}. What was saved before is intact. Make "
            f"room, or move the folder, and carry on with: {venue.resume_command(run)}"
        ) from error
