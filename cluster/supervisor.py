"""Watches a run: has it evaluated and saved, and decides when it ends."""

import time
from contextlib import suppress
from signal import SIGINT
from typing import Any

from ..core.checkpoints import Checkpoint
from ..core.errors import DisplacedError
from ..core.loading import as_json, settings_of
from ..core.run_folder import RunFolder
from ..core.scores import Score
from ..core.types import Snapshot
from .judging import Judge
from .monitor import Monitor
from .saving import Saver
from .signals import StopRequest
from .wiring import Capture, Lifeline, Wiring

_CHECK_SECONDS = 0.25


class Supervisor:
    def __init__(
        self, wiring: Wiring, run: RunFolder, saver: Saver, monitor: Monitor, stop: StopRequest
    ) -> None:
        self._wiring, self._run, self._saver = wiring, run, saver
        self._monitor, self._stop = monitor, stop
        self._budget = wiring.plan.budget
        self._judge = Judge(wiring, run, monitor, stop)
        self._stop_reason = "error"  # until the run shows otherwise
        self._next_check = 0.0
        self.score: Score | None = None
        """The best policy's."""

    def start(self, checkpoint: Checkpoint | None) -> str:
        """Gives the name of the learner's device."""
        if checkpoint:
            self._judge.restore(checkpoint.state["judge"])
            self._monitor.restore(checkpoint.state["monitor"], checkpoint.state["learner"])
            if checkpoint.task_changed:
                self._run.set_best_aside(self._budget.steps_before)
                self._monitor.forget_score()
        self._run.rewind(self._budget.steps_before)
        monitor = self._monitor
        lifeline = Lifeline(self._saver.last_checkpoint, monitor.say, monitor.record_restart)
        return self._wiring.start(checkpoint, lifeline)

    def train(self) -> None:
        try:
            reason = self._train_until_done()
        except Exception as error:
            if isinstance(error, DisplacedError):
                self._stop_reason = "interrupted"
            with suppress(Exception):  # the fault may be in the very parts that hold the state
                self._stop_and_save()
            raise
        if self._stop.signal:
            hint = " Press Ctrl-C again to leave at once." if self._stop.signal == SIGINT else ""
            self._monitor.say(f"Saving.{hint}")
        final, capture = self._stop_and_save()
        if not self._stop.signal:
            self.score = self._judge.score_the_best(final)
            self._commit(capture)  # the best policy may have changed
            self._saver.wait()
        self._run.check_in_place()
        self._stop_reason = reason

    def summary(self) -> dict[str, Any]:
        monitor, best = self._monitor, self._judge.selector.best
        return {
            "stop_reason": "interrupted" if self._stop.signal else self._stop_reason,
            "env_steps": monitor.status.env_steps,
            "updates": monitor.updates,
            "samples": monitor.samples,
            "replay_size": monitor.status.size,
            "wall_seconds": round(monitor.wall_seconds, 2),
            "training_seconds": round(monitor.training_seconds, 2),
            "restarts": monitor.restarts,
            "best_policy_updates": best.version if best else monitor.updates,
            "env_code": self._wiring.plan.env_code,
            "score": self.score.as_json() if self.score else None,
        }

    def _train_until_done(self) -> str:
        first = self._wiring.published()
        self._monitor.start_clock()
        self._commit(self._saver.capture())
        self._saver.wait()  # a folder that has a policy always has a checkpoint
        self._judge.save_policies(first)
        self._run.save_stage(self._budget.steps_before, first)
        while (reason := self._reason_to_stop()) is None:
            self._check_folder()
            self._judge.begin_if_due()
            self._saver.keep_up()
            if self._saver.is_due:
                self._commit(self._saver.capture())
                self._judge.save_policies(self._wiring.published())
            report = self._wiring.advance()
            self._monitor.record(report)
            if report.score is not None:
                self._judge.record(report.score)
        return reason

    def _check_folder(self) -> None:
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            self._run.check_in_place()

    def _reason_to_stop(self) -> str | None:
        if self._stop.signal:
            return "interrupted"
        if self._judge.selector.solved:
            return "solved"
        if self._monitor.status.exhausted:
            return "steps"
        return "minutes" if self._budget.minutes_left == 0 else None

    def _stop_and_save(self) -> tuple[Snapshot, Capture]:
        final = self._wiring.stop_training()
        capture = self._saver.capture()
        self._monitor.record(self._wiring.advance())
        self._monitor.flush()
        self._commit(capture)
        self._saver.wait()
        self._judge.save_policies(final)
        self._run.save_stage(capture.store.status.env_steps, final)
        return final, capture

    def _commit(self, capture: Capture) -> None:
        if self._budget.is_empty:  # nothing is trained, so the checkpoint that was loaded stands
            return
        plan = self._wiring.plan
        state = {
            "settings": as_json(settings_of(plan.config)),
            "env_code": plan.env_code,
            "chosen": sorted(plan.chosen),
            "spec": plan.spec.as_json(),
            "minutes_left": self._budget.minutes_left,
            "learner": capture.learner,
            "rollouts": capture.rollouts,
            "store": capture.store.state,
            "judge": self._judge.state(),
            "monitor": self._monitor.state(capture.store.status),
        }
        self._saver.commit(capture.store.status.env_steps, state)
