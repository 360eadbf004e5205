"""Has policies evaluated, and keeps those worth keeping."""

import math
from dataclasses import replace

from ..actors.selection import Selector, episodes_to_add
from ..core import clock
from ..core.run_folder import RunFolder
from ..core.scores import Score, Trial
from ..core.seeds import Purpose
from ..core.types import Snapshot, State
from .monitor import Monitor
from .signals import StopRequest
from .wiring import Wiring

_EXTRA_SHARE = 0.1  # of the training time, for more episodes behind a rough closing score
_MIN_EXTRA_SECONDS, _MAX_EXTRA_SECONDS = 10.0, 120.0


class Judge:
    def __init__(self, wiring: Wiring, run: RunFolder, monitor: Monitor, stop: StopRequest) -> None:
        self._wiring, self._run, self._monitor, self._stop = wiring, run, monitor, stop
        self._config = wiring.plan.config
        self._clips = 0
        self._saved_best: Snapshot | None = None
        self.selector = Selector(self._config)

    def begin_if_due(self) -> None:
        if self.selector.is_due(self._monitor.status.env_steps):
            self._begin(self._wiring.published())

    def record(self, score: Score) -> None:
        selector = self.selector
        self._monitor.record_pictures(score)
        if longer_trial := selector.record(score):
            self._wiring.evaluate(longer_trial)
            return
        self._monitor.record_score(score, selector.started_at)
        self._save_best(selector.best)

    def save_policies(self, newest: Snapshot) -> None:
        self._run.save_policy("last", newest)
        self._save_best(self.selector.best or newest)

    def score_the_best(self, final: Snapshot) -> Score | None:
        """On seeds that had no part in choosing it. None if a signal comes first."""
        selector = self.selector
        contested = selector.best is not None and selector.last_judged != final.version
        if contested and not selector.solved:
            self._begin(final, confirm=False)
            while selector.is_judging and (score := self._await_score()):
                self.record(score)
            self._hold_a_rematch()
        settings, seed = self._config.eval, self._config.seed
        episodes = selector.at_least(settings.final_episodes)
        trial = Trial(selector.best or final, episodes, seed, Purpose.REPORTING)
        self._wiring.evaluate(replace(trial, pictures=settings.clips > 0))
        if score := self._await_score():
            self._monitor.record_pictures(score)
            score = self._refined(trial, score)
            if selector.best is None:
                self._monitor.record_score(score, self._monitor.status.env_steps)
        return score

    def state(self) -> State:
        return {"clips": self._clips, "selector": self.selector.state()}

    def restore(self, state: State) -> None:
        self._clips = state["clips"]
        self.selector.restore(state["selector"])

    def _refined(self, trial: Trial, score: Score) -> Score:
        """Add episodes to a score that is too rough. They count only if all of them end in time."""
        monitor, share = self._monitor, self._config.eval.final_error
        seconds = _EXTRA_SHARE * monitor.training_seconds
        seconds = min(max(seconds, _MIN_EXTRA_SECONDS), _MAX_EXTRA_SECONDS)
        episodes = episodes_to_add(score, share, monitor.status.env_steps, seconds) if share else 0
        if not episodes:
            return score
        monitor.say(f"Playing {episodes:,} more episodes, for a closer score.")
        self._wiring.evaluate(replace(trial, episodes=episodes, index=trial.index + 1))
        more = self._await_score(deadline=clock.now() + 2 * seconds)
        return score.joined(more) if more else score

    def _hold_a_rematch(self) -> None:
        if trial := self.selector.rematch():
            self._wiring.evaluate(trial)
            if score := self._await_score():
                self.selector.record_rematch(score)
                self._save_best(self.selector.best)

    def _save_best(self, best: Snapshot | None) -> None:
        if best is not None and best is not self._saved_best:
            self._run.save_policy("best", best)
            self._saved_best = best

    def _await_score(self, deadline: float = math.inf) -> Score | None:
        while not self._stop.signal and clock.now() < deadline:
            if score := self._wiring.advance().score:
                return score
        return None

    def _begin(self, snapshot: Snapshot, confirm: bool = True) -> None:
        status = self._monitor.status
        clips_due = min(int(status.progress * self._config.eval.clips), self._config.eval.clips - 1)
        trial = self.selector.begin(snapshot, status.env_steps, confirm)
        self._wiring.evaluate(replace(trial, pictures=clips_due > self._clips))
        self._clips = max(self._clips, clips_due)
        self._run.save_stage(status.env_steps, snapshot)
