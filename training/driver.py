"""Holds a run for one command: from the queue, through any change of node, to its end."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core import clock
from ..core.config.loading import settings_of
from ..core.config.settings import Config, Settings
from ..core.errors import DiskFullError, NodeLostError
from ..core.specs import EnvSpec
from ..core.storage.checkpoints import Checkpoint
from ..core.storage.files import DISK_FULL
from ..core.storage.run_folder import RunFolder, check_usable
from ..core.storage.status import RunState
from . import messages
from .callbacks import Callback, load_callbacks
from .checkpointer import Checkpointer
from .coordinator import Backend, Coordinator
from .display import Display
from .hooks import RunHooks
from .reporter import Reporter
from .requests import Request, prepared
from .restarts import Restarts
from .resuming import resumption
from .signals import StopRequest
from .status_reporter import StatusReporter
from .supervisor import Supervisor
from .tracking import tracking

_FITTED = ("actors.count", "actors.elastic", "replay.capacity", "learner.device")

OpenBackend = Callable[
    [Request, EnvSpec, float, Callable[[str], None] | None], AbstractContextManager[Backend]
]
"""Gives a backend for a request. Given a function to tell what it waits for, it may queue."""


@dataclass(frozen=True)
class Outcome:
    """Says how a command left its run."""

    path: Path
    summary: dict[str, Any]
    signal: int | None
    """The signal that ended the run, if one did."""


class _LeftTheQueueError(Exception):
    pass


class Driver:
    """Trains one new run, or resumes one. Whatever can be refused is refused before any write."""

    def __init__(
        self,
        open_backend: OpenBackend,
        flags: Sequence[str],
        hooks: RunHooks,
        started: float,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """`flags` choose the same backend on the command line. `started` is by `clock`."""
        self._open_backend, self._flags, self._hooks = open_backend, flags, hooks
        self._started, self._is_local = started, "--local" in flags
        self._given_callbacks = callbacks
        self._stop, self._held = StopRequest(), ExitStack()
        self._run: RunFolder | None = None
        self._status: StatusReporter | None = None
        self._checkpoint: Checkpoint | None = None
        self._summary: dict[str, Any] = {"stop_reason": "interrupted"}

    def train(self, request: Request, out: Path | None) -> Outcome:
        self._out = out and self._hooks.resolve(out)
        if self._out:
            check_usable(self._out)
        if init := request.config.init:
            source = {"init": str(self._hooks.resolve(Path(init)))}
            request = request.refitted(chosen=request.given | source)
        # A job's folder has another path on each node, and at each resume.
        self._request, self._spec = prepared(request, not self._hooks.in_job, self._is_local)
        with self._held:
            return self._drive()

    def resume(self, path: Path, overrides: Settings) -> Outcome:
        with self._held:
            self._reload(self._lock(RunFolder.open(self._hooks.resolve(path))), overrides)
            return self._drive()

    def _lock(self, run: RunFolder) -> RunFolder:
        self._held.enter_context(run.locked())
        self._held.enter_context(self._explaining_write_errors(run))
        self._run, self._store = run, run.checkpoints()
        return run

    def _reload(self, run: RunFolder, overrides: Settings) -> None:
        resumed = resumption(run, self._store.load(), overrides, self._started)
        self._request, self._spec, self._checkpoint = resumed

    def _drive(self) -> Outcome:
        self._callbacks = load_callbacks([*self._request.config.callbacks, *self._given_callbacks])
        try:
            self._train_to_the_end()
        except BaseException as error:
            if self._status:
                self._status.record_ending(error, self._summary, self._is_local)
            raise
        assert self._run and self._status
        self._status.record_ending(None, self._summary, self._is_local)
        return Outcome(self._run.path, self._summary, self._stop.signal)

    def _train_to_the_end(self) -> None:
        moves = Restarts("the learner's node", self._request.config.recovery.restarts)
        while self._stop.signal is None:
            waiting = self._wait if self._hooks.in_job or self._status else None
            opening = self._open_backend(self._request, self._spec, self._started, waiting)
            try:
                with opening as backend, self._stop.listening():
                    began = clock.now()
                    return self._supervise(Coordinator(backend))
            except _LeftTheQueueError:
                self._display.say(f"Stopped. Carry on: {self._resume_command}")
            except NodeLostError as error:
                assert self._run
                moves.worked(clock.now() - began, self._summary["env_steps"])
                moves.failed(error, self._summary["env_steps"])
                self._display.say(f"Moving the run: {error}.")
                self._started = clock.now()
                self._reload(self._run, self._overrides_to_keep())
        return None

    def _wait(self, reason: str) -> None:
        status = self._status or self._announce(self._request.config, "queued")[1]
        if reason != status.status.detail:
            status.update(state="queued", detail=reason, steps_per_second=0.0)
            self._display.say(f"Queued: {reason}")
        if self._stop.signal:
            raise _LeftTheQueueError

    def _announce(self, config: Config, state: RunState) -> tuple[RunFolder, StatusReporter]:
        """Make the run's folder if it is new, and show the run to the user and to others."""
        settings, hooks = settings_of(config), self._hooks
        run = self._run or self._lock(
            RunFolder.create(self._out, settings)
            if self._out
            else RunFolder.create_under(hooks.runs_folder(), self._request.name, settings)
        )
        run.write_settings(settings)
        if self._status is None:
            if not hooks.is_resubmission:  # the service never overrules a user's stop
                run.stop_path.unlink(missing_ok=True)
            self._display = self._held.enter_context(closing(Display(run.root / "train.log")))
            hooks.on_start(run, self._is_local, self._overrides_to_keep())
            self._status = StatusReporter(run, config, self._stop, hooks, state)
            self._held.callback(self._status.close)
            self._display.say(messages.folder_lines(run.path, hooks.in_job))
        self._status.update(state=state, detail="")
        return run, self._status

    def _overrides_to_keep(self) -> Settings:
        """Give what the user chose, and a plain `resume` would fit to the machine instead."""
        settings = settings_of(self._request.config)
        return {key: settings[key] for key in _FITTED if key in self._request.chosen}

    @property
    def _resume_command(self) -> str:
        assert self._run
        return self._hooks.resume_command(self._run, self._flags)

    def _supervise(self, parts: Coordinator) -> None:
        plan, checkpoint = parts.plan, self._checkpoint
        run, status = self._announce(config := plan.config, "running")
        display, say, again = self._display, self._display.say, self._resume_command
        period = config.recovery.checkpoint_seconds
        checkpointer = Checkpointer(parts, self._store, checkpoint, period)
        reporter = Reporter(run, config, plan.budget, display, checkpoint, status.update)
        with closing(reporter), closing(checkpointer), tracking(config.tracking, run, say):
            for line in messages.opening_lines(plan, checkpoint):
                say(line)
            supervisor = Supervisor(
                self._request, parts, run, checkpointer, reporter, self._stop, self._callbacks
            )
            try:
                supervisor.start(checkpoint)
                say(messages.training_line(plan))
                supervisor.train()
            except Exception as error:
                run.check_in_place()
                if not isinstance(error, NodeLostError):
                    display.log(traceback.format_exc())
                    say(f"The run failed. To carry on from its last checkpoint: {again}")
                raise
            finally:
                self._summary = supervisor.summary()
                run.write_summary(self._summary)
            say(messages.closing_lines(config, run.path, self._summary, supervisor.score, again))
            if shortfall := messages.nothing_learnt(config, self._summary, checkpoint):
                say(shortfall)
            if self._summary["env_steps"] > plan.budget.steps_before:
                in_turns = self._is_local and not plan.threaded
                say(messages.bottleneck_line(reporter.busy_shares, config, in_turns))

    @contextmanager
    def _explaining_write_errors(self, run: RunFolder) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            run.check_in_place()  # its loss would be the cause
            if error.errno not in DISK_FULL:
                raise
            raise DiskFullError(
                f"cannot write to {run.path}: {error.strerror}. What was saved before is intact. "
                f"Make room, or move the folder, and carry on with: {self._resume_command}"
            ) from error
