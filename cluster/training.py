"""One run, from a request or a run folder to its summary."""

import errno
import os
import shlex
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.algorithms import RLLIB, TABULAR
from ..core.checkpoints import Checkpoint, CheckpointStore
from ..core.config import Config
from ..core.errors import DiskFullError
from ..core.loading import Request
from ..core.presets import Settings
from ..core.run_folder import RunFolder, check_usable
from ..core.tables import StateIndex
from ..core.types import EnvSpec
from ..envs.factory import probe
from . import messages
from .charts import Charts
from .display import Display
from .monitor import Monitor
from .resuming import check_same_spaces, resumed_request
from .saving import Saver
from .signals import StopRequest
from .supervisor import Supervisor
from .wiring import Wiring


@dataclass(frozen=True)
class Outcome:
    path: Path
    summary: dict[str, Any]
    signal: int | None
    """The signal that ended the run, if one did."""


def train(
    request: Request,
    out: Path | None = None,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
) -> Outcome:
    """Whatever can be refused is refused before the run folder exists."""
    if out is not None:
        check_usable(out)
    spec, stop = checked_spec(request.config), StopRequest()
    with _wire(request, spec, local, address, started or time.time()) as wiring, stop.listening():
        if out is None:
            run = RunFolder.create_under(Path("runs"), request.name, wiring.plan.config)
        else:
            run = RunFolder.create(out, wiring.plan.config)
        again = _resume_command(run.path, local, address)
        with _explaining_a_full_disk(run.path, again), run.locked():
            return _supervise(wiring, run, CheckpointStore(run.checkpoints_path), None, stop, again)


def resume(
    path: Path,
    overrides: Settings,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
) -> Outcome:
    """Whatever can be refused is refused before the run folder changes."""
    run, stop, started = RunFolder.open(path), StopRequest(), started or time.time()
    again = _resume_command(path, local, address)
    with _explaining_a_full_disk(path, again), run.locked():
        store = CheckpointStore(run.checkpoints_path)
        checkpoint = store.load()
        request = resumed_request(run, checkpoint, overrides, started)
        spec = checked_spec(request.config)
        if checkpoint:
            check_same_spaces(request.config, spec, checkpoint)
        with _wire(request, spec, local, address, started) as wiring, stop.listening():
            run.write_config(wiring.plan.config)
            return _supervise(wiring, run, store, checkpoint, stop, again)


def checked_spec(config: Config) -> EnvSpec:
    """Refuses an environment that cannot be made, or that the algorithm cannot learn."""
    spec = probe(config.env)
    if config.family is TABULAR:
        StateIndex(spec, config.table)
    return spec


def _wire(
    request: Request, spec: EnvSpec, local: bool, address: str | None, started: float
) -> AbstractContextManager[Wiring]:
    # Each wiring is imported when chosen: one needs no Ray, and the other no torch in this process.
    if request.config.family is RLLIB:
        from .on_ray.rllib import rllib_wiring

        return rllib_wiring(request, spec, started)
    if local:
        from .local import local_wiring

        return local_wiring(request, spec, started)
    from .on_ray.launch import ray_wiring

    return ray_wiring(request, spec, started, address or os.environ.get("RAY_ADDRESS"))


def _supervise(
    wiring: Wiring,
    run: RunFolder,
    store: CheckpointStore,
    checkpoint: Checkpoint | None,
    stop: StopRequest,
    resume_command: str,
) -> Outcome:
    plan = wiring.plan
    saved_charts = checkpoint.state["monitor"]["charts"] if checkpoint else None
    with (
        closing(Display(run.log_path)) as display,
        closing(Charts(run.path, plan, saved_charts)) as charts,
        closing(Saver(wiring, store, checkpoint)) as saver,
    ):
        display.say(messages.opening(run.path, plan, checkpoint))
        supervisor = Supervisor(wiring, run, saver, Monitor(plan.budget, charts, display), stop)
        try:
            display.say(messages.training(plan.config, supervisor.start(checkpoint)))
            supervisor.train()
        except Exception:
            display.log(traceback.format_exc())
            display.say(f"The run failed. To carry on from its last checkpoint: {resume_command}")
            raise
        finally:
            summary = supervisor.summary()
            run.write_summary(summary)
        display.say(messages.closing(run.path, summary, supervisor.score, resume_command))
    return Outcome(run.path, summary, stop.signal)


def _resume_command(path: Path, local: bool, address: str | None) -> str:
    where = ["--local"] if local else ["--address", address] if address else []
    return shlex.join(["rollick", "resume", str(path), *where])


@contextmanager
def _explaining_a_full_disk(path: Path, resume_command: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"cannot write to {path}: {error.strerror}. What was saved before is intact. Make "
            f"room, or move the folder, and carry on with: {resume_command}"
        ) from error
