"""Watches a run: schedules evaluation, keeps its policies, and decides when it ends."""

import time
from dataclasses import replace
from typing import Any

from ..actors.selection import Selector
from ..core.run_folder import RunFolder
from ..core.scores import Score, Trial
from ..core.seeds import Purpose
from ..core.types import Snapshot
from .monitor import Monitor
from .signals import StopRequest
from .wiring import Wiring

_SAVE_SECONDS = 60


class Supervisor:
    def __init__(self, wiring: Wiring, run: RunFolder, monitor: Monitor, stop: StopRequest) -> None:
        self._wiring, self._run, self._monitor, self._stop = wiring, run, monitor, stop
        self._config, self._budget = wiring.plan.config, wiring.plan.budget
        self._selector = Selector(self._config)
        self._next_save = 0.0
        self._last_version = 0
        self._clips = 0
        self._stop_reason = "error"  # until the run shows otherwise
        self.score: Score | None = None
        """The best policy's, on seeds that had no part in choosing it."""

    def train(self) -> None:
        self._run.save_stage(0, self._wiring.published())
        self._monitor.start_clock()
        while (reason := self._reason_to_stop()) is None:
            if self._selector.is_due(self._monitor.status.env_steps):
                self._begin_trial(self._wiring.published())
            if time.monotonic() >= self._next_save:
                self._save_last(self._wiring.published())
            report = self._wiring.advance()
            self._monitor.record(report)
            if report.score is not None:
                self._judge(report.score)

        final = self._wiring.stop_training()
        self._save_last(final)
        self._monitor.record(self._wiring.advance())
        self._monitor.flush()
        self._run.save_stage(self._monitor.status.env_steps, final)
        self._score_the_best(final)
        self._stop_reason = "interrupted" if self._stop.signal else reason

    def summary(self) -> dict[str, Any]:
        status, best = self._monitor.status, self._selector.best
        updates = max(self._monitor.updates, self._last_version)
        return {
            "stop_reason": self._stop_reason,
            "env_steps": status.env_steps,
            "updates": updates,
            "samples": self._monitor.samples,
            "replay_size": status.size,
            "wall_seconds": round(self._budget.elapsed_seconds, 2),
            "training_seconds": round(self._monitor.training_seconds, 2),
            "best_policy_updates": best.version if best else self._last_version,
            "score": self.score.as_json() if self.score else None,
        }

    def _reason_to_stop(self) -> str | None:
        status = self._monitor.status
        all_learnt = self._monitor.samples >= status.samples
        if self._stop.signal:
            return "interrupted"
        if self._selector.solved:
            return "solved"
        if status.exhausted and all_learnt:
            return "steps"
        return "minutes" if self._budget.time_share >= 1 else None

    def _score_the_best(self, final: Snapshot) -> None:
        selector = self._selector
        contested = selector.best is not None and selector.best.version != final.version
        if contested and not selector.solved and not self._stop.signal:
            self._begin_trial(final, confirm=False)
            if score := self._await_score():
                self._judge(score)
        if self._stop.signal:
            return
        settings, seed = self._config.eval, self._config.seed
        trial = Trial(selector.best or final, settings.final_episodes, seed, Purpose.REPORTING)
        self._wiring.evaluate(replace(trial, pictures=settings.clips > 0))
        self.score = self._await_score()
        if self.score:
            self._monitor.record_pictures(self.score)
            if selector.best is None:
                self._monitor.record_score(self.score, self._monitor.status.env_steps)

    def _await_score(self) -> Score | None:
        while not self._stop.signal:
            if score := self._wiring.advance().score:
                return score
        return None

    def _begin_trial(self, snapshot: Snapshot, confirm: bool = True) -> None:
        status = self._monitor.status
        clips_due = min(int(status.progress * self._config.eval.clips), self._config.eval.clips - 1)
        trial = self._selector.begin(snapshot, status.env_steps, confirm)
        self._wiring.evaluate(replace(trial, pictures=clips_due > self._clips))
        self._clips = max(self._clips, clips_due)
        self._run.save_stage(status.env_steps, snapshot)

    def _judge(self, score: Score) -> None:
        selector, previous = self._selector, self._selector.best
        self._monitor.record_pictures(score)
        if longer_trial := selector.record(score):
            self._wiring.evaluate(longer_trial)
            return
        self._monitor.record_score(score, selector.started_at)
        if selector.best is not None and selector.best is not previous:
            self._run.save_policy("best", selector.best)

    def _save_last(self, snapshot: Snapshot) -> None:
        self._run.save_policy("last", snapshot)
        if self._selector.best is None:
            self._run.save_policy("best", snapshot)
        self._last_version = snapshot.version
        self._next_save = time.monotonic() + _SAVE_SECONDS
