"""One command's hold on a run: from the queue, through any change of node, to its end."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import clock, errors
from ..core.checkpoints import Checkpoint, CheckpointStore
from ..core.config import Config
from ..core.loading import Request, settings_of
from ..core.presets import Settings
from ..core.run_folder import RunFolder
from ..core.types import EnvSpec
from . import messages
from .bottleneck import bottleneck
from .charts import Charts
from .display import Display
from .monitor import Monitor
from .presence import Presence
from .restarts import Restarts
from .resuming import resumption
from .saving import Saver
from .service.places import current_job
from .signals import StopRequest
from .supervisor import Supervisor
from .venue import Venue
from .wiring import Wiring

_FITTED = ("actors.count", "replay.capacity", "learner.device")


@dataclass(frozen=True)
class Outcome:
    path: Path
    summary: dict[str, Any]
    signal: int | None
    """The signal that ended the run, if one did."""


class _LeftTheQueueError(Exception):
    pass


class Driver:
    def __init__(
        self,
        take: Callable[[Config], RunFolder],
        venue: Venue,
        spec: EnvSpec,
        store: CheckpointStore | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """`take` gives the locked run. It is called once nothing more can be refused."""
        self._take, self._venue, self._spec = take, venue, spec
        self._store, self._checkpoint = store, checkpoint
        self._job, self._stop, self._held = current_job(), StopRequest(), ExitStack()
        self._taken = False
        self._summary: dict[str, Any] = {"stop_reason": "interrupted"}

    def drive(self, request: Request, started: float) -> Outcome:
        self._request = request
        with self._held:
            try:
                self._train_to_the_end(started)
            except BaseException as error:
                if self._taken:
                    self._presence.record_ending(error, self._summary)
                raise
            self._presence.record_ending(None, self._summary)
        return Outcome(self._run.path, self._summary, self._stop.signal)

    def _train_to_the_end(self, started: float) -> None:
        moves = Restarts("the learner's node", self._request.config.recovery.restarts)
        while self._stop.signal is None:
            queues = self._job is not None or self._taken
            waiting = self._wait if queues else None
            try:
                with (
                    self._venue.wire(self._request, self._spec, started, waiting) as wiring,
                    self._stop.listening(),
                ):
                    self._supervise(wiring)
                return
            except _LeftTheQueueError:
                self._display.say(f"Stopped. Carry on: {self._venue.resume_command(self._run)}")
            except errors.DisplacedError as error:
                steps = self._summary["env_steps"]
                moves.worked(clock.now() - self._began, steps)
                moves.failed(error, steps)
                self._display.say(f"Moving the run: {error}.")
                self._reload(started := clock.now())

    def _wait(self, reason: str) -> None:
        if not self._taken:
            self._hold(self._request.config, state="queued", detail="")
        if reason != self._presence.status.detail:
            self._presence.update(state="queued", detail=reason, steps_per_second=0.0)
            self._display.say(f"Queued: {reason}")
        if self._stop.signal:
            raise _LeftTheQueueError

    def _hold(self, config: Config, **status: str) -> None:
        self._run = run = self._take(config)
        run.write_config(config)
        if not (self._job and self._job.is_revival):  # the keeper never overrules a user's stop
            run.stop_path.unlink(missing_ok=True)
        self._store = self._store or run.checkpoints()
        self._display = self._held.enter_context(closing(Display(run.root / "train.log")))
        self._presence = Presence(run, config, self._stop, **status)
        self._held.callback(self._presence.close)
        self._taken = True
        self._presence.file_ticket(self._job, self._venue.local, self._insisted())
        self._display.say(messages.whereabouts(run.path, in_job=self._job is not None))

    def _insisted(self) -> Settings:
        """What the user chose, and a plain `resume` would fit to the machine instead."""
        settings = settings_of(self._request.config)
        return {key: settings[key] for key in _FITTED if key in self._request.chosen}

    def _reload(self, started: float) -> None:
        assert self._store
        if checkpoint := self._store.load():
            resumed = resumption(self._run, checkpoint, self._insisted(), started)
            self._request, _, self._checkpoint = resumed

    def _supervise(self, wiring: Wiring) -> None:
        plan, checkpoint, self._began = wiring.plan, self._checkpoint, clock.now()
        if self._taken:
            self._run.write_config(plan.config)
            self._presence.update(state="running", detail="")
        else:
            self._hold(plan.config, state="running", detail="")
        assert self._store
        run, say, again = self._run, self._display.say, self._venue.resume_command(self._run)
        saved_charts = checkpoint.state["monitor"]["charts"] if checkpoint else None
        with (
            closing(Charts(run.root, plan, saved_charts)) as charts,
            closing(Saver(wiring, self._store, checkpoint)) as saver,
        ):
            for line in messages.opening(plan, checkpoint):
                say(line)
            monitor = Monitor(plan, charts, self._display, self._presence.update)
            supervisor = Supervisor(wiring, run, saver, monitor, self._stop)
            try:
                say(messages.training(plan.config, supervisor.start(checkpoint)))
                supervisor.train()
            except Exception as error:
                run.check_in_place()
                if not isinstance(error, errors.DisplacedError):
                    self._display.log(traceback.format_exc())
                    say(f"The run failed. To carry on from its last checkpoint: {again}")
                raise
            finally:
                self._summary = supervisor.summary()
                run.write_summary(self._summary)
            say(messages.closing(run.path, self._summary, supervisor.score, again))
            if shortfall := messages.nothing_learnt(plan.config, self._summary, checkpoint):
                say(shortfall)
            if self._summary["env_steps"] > plan.budget.steps_before:
                in_turns = self._venue.local and not plan.threaded
                say(bottleneck(charts.busy_shares, plan.config, in_turns))
