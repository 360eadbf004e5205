"""Watches a run: has it evaluated and saved, and decides when it ends."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..core import clock
from ..core.config.loading import as_json, settings_of
from ..core.errors import NodeLostError
from ..core.scores import Score
from ..core.storage.checkpoints import Checkpoint
from ..core.storage.run_folder import RunFolder
from ..core.types import Snapshot
from .callbacks import Callback, Callbacks
from .checkpointer import Checkpointer
from .coordinator import Capture, Coordinator, RecoveryHooks
from .evaluation import EvaluationScheduler
from .reporter import Reporter
from .requests import Request
from .signals import StopRequest

_CHECK_SECONDS = 0.25
_FIRST_STEP_SECONDS = 10.0


class Supervisor:
    """Runs the loop that is off the data path, from the first checkpoint to the closing score."""

    def __init__(
        self,
        request: Request,
        parts: Coordinator,
        run: RunFolder,
        checkpointer: Checkpointer,
        reporter: Reporter,
        stop: StopRequest,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._request, self._parts, self._run = request, parts, run
        self._checkpointer, self._reporter, self._stop = checkpointer, reporter, stop
        config, self._budget = parts.plan.config, parts.plan.budget
        evaluate, await_score = parts.evaluate, self._await_score
        may_cut_short = "eval.final_episodes" not in request.chosen and not self._budget.is_empty
        self._callbacks = Callbacks(callbacks, config, run.path, parts.plan.env_calls)
        self._evaluation = EvaluationScheduler(
            config,
            run,
            reporter,
            evaluate,
            await_score,
            self._budget,
            may_cut_short,
            self._callbacks,
        )
        self._is_out_of_time = False
        self._stop_reason = "error"  # until the run shows otherwise
        self.score: Score | None = None
        """The best policy's closing score."""

    def start(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._evaluation.restore(checkpoint.state["evaluation"])
            if checkpoint.task_changed:
                self._run.set_best_aside(self._budget.steps_before)
        self._run.rewind(self._budget.steps_before)
        last, reporter = self._checkpointer.last_checkpoint, self._reporter
        self._parts.start(checkpoint, RecoveryHooks(last, reporter.say, reporter.record_restart))

    def train(self) -> None:
        try:
            reason = self._train_until_done()
        except (Exception, SystemExit) as error:  # a callback may raise either
            if isinstance(error, NodeLostError):
                self._stop_reason = "interrupted"
            else:
                self._parts.drop_untried_calls()
            with suppress(Exception):  # the fault may be in the very parts that hold the state
                self._stop_and_save()
            raise
        self._is_out_of_time = reason == "minutes"
        if self._stop.signal:
            by_hand = self._stop.signal == signal.SIGINT
            self._reporter.say("Saving." + " Press Ctrl-C again to leave at once." * by_hand)
        final, capture = self._stop_and_save()
        if not self._stop.signal:
            self.score = self._evaluation.score_the_best(final)
            self._commit(capture)  # the best policy may have changed
            self._checkpointer.wait()
        self._run.check_in_place()
        self._stop_reason = reason

    def summary(self) -> dict[str, Any]:
        reason = "interrupted" if self._stop.signal else self._stop_reason
        best = self._evaluation.tracker.best
        return self._reporter.summary(reason, best, self.score, self._request.env_code)

    def _train_until_done(self) -> str:
        parts, checkpointer, evaluation = self._parts, self._checkpointer, self._evaluation
        first, checked_at = self._newest_policy(), 0.0
        self._reporter.start_clock()
        self._commit(checkpointer.capture())
        checkpointer.wait()  # a folder that has a policy always has a checkpoint
        evaluation.save_policies(first)
        self._run.save_stage(self._budget.steps_before, first)
        while (reason := self._reason_to_stop()) is None:
            if clock.now() - checked_at >= _CHECK_SECONDS:
                checked_at = clock.now()
                self._run.check_in_place()
            evaluation.begin_if_due(self._newest_policy)
            checkpointer.keep_up()
            if checkpointer.is_due:
                self._commit(checkpointer.capture())
                evaluation.save_policies(self._newest_policy())
            self._reporter.record(report := parts.advance())
            if report.score is not None:
                evaluation.record(report.score)
        return reason

    def _newest_policy(self) -> Snapshot:
        return self._parts.published().for_evaluation()

    def _reason_to_stop(self) -> str | None:
        return "interrupted" if self._stop.signal else self._evaluation.stop_reason()

    def _await_score(self, deadline: float) -> Score | None:
        while not self._stop.signal and clock.now() < deadline:
            self._reporter.record_closing(report := self._parts.advance())
            if report.score:
                return report.score
            if not self._reporter.has_evaluated:  # the evaluator may still be starting
                deadline = max(deadline, clock.now() + _FIRST_STEP_SECONDS)
        return None

    def _stop_and_save(self) -> tuple[Snapshot, Capture]:
        final = self._parts.stop_training().for_evaluation()
        self._reporter.record(self._parts.advance())
        self._reporter.flush()
        self._commit(capture := self._checkpointer.capture())
        self._checkpointer.wait()
        self._evaluation.save_policies(final)
        self._run.save_stage(capture.store.status.env_steps, final)
        return final, capture

    def _commit(self, capture: Capture) -> None:
        if self._budget.is_empty:  # nothing is trained, so the checkpoint that was loaded stands
            return
        state = {
            "settings": as_json(settings_of(self._parts.plan.config)),
            "chosen": sorted(self._request.chosen),
            "env_code": self._request.env_code,
            "spec": self._parts.plan.spec.as_json(),
            "minutes_left": 0.0 if self._is_out_of_time else self._budget.minutes_left,
            "learner": capture.learner,
            "rollouts": capture.rollouts,
            "env_calls": list(self._parts.plan.env_calls),
            "store": capture.store.state,
            "evaluation": self._evaluation.state(),
            "reporter": self._reporter.state(capture.store.status),
        }
        self._checkpointer.commit(capture.store.status.env_steps, state)
