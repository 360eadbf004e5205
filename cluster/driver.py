"""One command's hold on a run: from the queue, through any change of node, to its end."""

import signal
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core import errors
from ..core.checkpoints import Checkpoint, CheckpointStore
from ..core.config import Config
from ..core.loading import Request, settings_of
from ..core.presets import Settings
from ..core.run_folder import RunFolder
from ..core.status import steps_per_second
from ..core.types import EnvSpec
from . import messages
from .bottleneck import bottleneck
from .charts import Charts
from .display import Display
from .monitor import Monitor
from .presence import Presence
from .restarts import Restarts, headline
from .resuming import resumed_request
from .saving import Saver
from .service.places import current_job
from .service.tickets import Ticket, load_ticket, save_ticket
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
                    self._record_ending(error)
                raise
            self._record_ending(None)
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
                moves.worked(time.time() - self._began, steps)
                moves.failed(error, steps)
                self._display.say(f"Moving the run: {error}.")
                self._reload(started := time.time())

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
        self._store = self._store or CheckpointStore(run.checkpoints_path)
        self._display = self._held.enter_context(closing(Display(run.log_path)))
        self._presence = Presence(run, config, self._stop, **status)
        self._held.callback(self._presence.close)
        self._taken = True
        self._file_ticket()
        self._display.say(messages.whereabouts(run.path, in_job=self._job is not None))

    def _file_ticket(self) -> None:
        """So that the run can be submitted again."""
        self._ticket = None
        if self._job or (self._presence.ledger and not self._venue.local):
            ticket = load_ticket(self._presence.name) or Ticket(self._presence.name)
            words = [f"{key}={value}" for key, value in self._insisted().items()]
            words += ["--local"] * self._venue.local
            job_id = self._job.id if self._job else None
            ticket = replace(ticket, job_id=job_id, begun=True, words=words)
            if self._job and not self._job.is_revival:
                ticket = Ticket(ticket.name, self._job.id, self._job.runtime_env, words)
            save_ticket(ticket)
            self._ticket = ticket

    def _insisted(self) -> Settings:
        """What the user chose, and a plain `resume` would fit to the machine instead."""
        settings = settings_of(self._request.config)
        return {key: settings[key] for key in _FITTED if key in self._request.chosen}

    def _reload(self, started: float) -> None:
        assert self._store
        self._checkpoint = self._store.load()
        if self._checkpoint:
            self._request = resumed_request(self._run, self._checkpoint, self._insisted(), started)

    def _supervise(self, wiring: Wiring) -> None:
        plan, checkpoint, self._began = wiring.plan, self._checkpoint, time.time()
        if self._taken:
            self._run.write_config(plan.config)
            self._presence.update(state="running", detail="")
        else:
            self._hold(plan.config, state="running", detail="")
        assert self._store
        run, say, again = self._run, self._display.say, self._venue.resume_command(self._run)
        saved_charts = checkpoint.state["monitor"]["charts"] if checkpoint else None
        with (
            closing(Charts(run.path, plan, saved_charts)) as charts,
            closing(Saver(wiring, self._store, checkpoint)) as saver,
        ):
            for line in messages.opening(plan, checkpoint):
                say(line)
            monitor = Monitor(plan.budget, charts, self._display, self._presence.update)
            supervisor = Supervisor(wiring, run, saver, monitor, self._stop)
            try:
                say(messages.training(plan.config, supervisor.start(checkpoint)))
                supervisor.train()
            except Exception as error:
                if not isinstance(error, errors.DisplacedError):
                    self._display.log(traceback.format_exc())
                    say(f"The run failed. To carry on from its last checkpoint: {again}")
                raise
            finally:
                self._summary = supervisor.summary()
                run.write_summary(self._summary)
            say(messages.closing(run.path, self._summary, supervisor.score, again))
            if self._summary["env_steps"] > plan.budget.steps_before:
                in_turns = self._venue.local and not plan.threaded
                say(bottleneck(charts.busy_shares, plan.config, in_turns))

    def _record_ending(self, error: BaseException | None) -> None:
        update, summary = self._presence.update, self._summary
        by_hand = isinstance(error, KeyboardInterrupt) or self._stop.signal == signal.SIGINT
        if by_hand or (self._stop.signal and self._run.stop_path.exists()):
            update(state="stopped", detail="")
        elif isinstance(error, Exception):
            update(state="failed", detail=headline(error), hopeless=_is_the_runs_own(error))
        elif error or self._stop.signal:
            update(state="interrupted", detail="it was shut down")
            if self._ticket:  # an orderly end does not count against it
                save_ticket(replace(self._ticket, revivals=0))
        else:
            speed = steps_per_second(summary)
            update(state="finished", detail=summary["stop_reason"], steps_per_second=speed)
            update(score=summary["score"] and summary["score"]["mean_return"])


def _is_the_runs_own(error: Exception) -> bool:
    """Rather than the cluster's."""
    if isinstance(error, errors.GivenUpError):
        return not isinstance(error.__cause__, errors.DiedError | errors.StalledError)
    return isinstance(error, errors.NotFiniteError | errors.RefusedError)
