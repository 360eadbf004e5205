"""Decides when to evaluate, and when training must stop to leave time for the closing score."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..core import clock
from ..core.budget import Budget
from ..core.config.loading import suggest
from ..core.config.settings import Config
from ..core.errors import RefusedError
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import Purpose
from ..core.storage.run_folder import RunFolder
from ..core.types import Snapshot, State
from .best_policy import MAX_EPISODES, BestPolicyTracker
from .callbacks import Callbacks
from .reporter import Reporter

_EXTRA_SHARE = 0.1  # of the training time, for more episodes behind a rough closing score
_MIN_EXTRA_SECONDS, _MAX_EXTRA_SECONDS = 10.0, 120.0
_CLOSING_EVALUATIONS = 4  # of the final policy, of the best one again, to report, and to refine
_CLOSING_SHARE = 0.1  # of a time budget, unless one round of episodes takes longer
_MARGIN = 1.2  # a better policy's episodes may be longer
_MAX_GUESS_SECONDS = 30.0  # is kept for an episode, while none has been seen to end
_MIN_GRACE_SECONDS = 15.0  # episodes that take longer than expected may overrun by this much


def episodes_to_add(score: Score, error_share: float, env_steps: int, seconds: float) -> int:
    """Say how many more episodes bring a closing score's standard error to a share of its mean.

    They take at most `seconds`, and a tenth of the run's steps or three times those played so far.
    """
    played, steps = len(score.lengths), sum(score.lengths)
    if score.standard_error <= (wanted := error_share * abs(score.mean)):
        return 0
    needed = (score.standard_error / wanted) ** 2 - 1 if wanted else math.inf
    affordable = min(max(3, env_steps / 10 / steps), seconds / max(score.seconds, 1e-9))
    return min(math.floor(played * min(needed, affordable)), MAX_EPISODES)


class EvaluationScheduler:
    """Has policies evaluated when they are due, and saves those worth keeping."""

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        reporter: Reporter,
        evaluate: Callable[[EvaluationRequest], None],
        await_score: Callable[[float], Score | None],
        budget: Budget,
        may_cut_short: bool = True,
        callbacks: Callbacks | None = None,
    ) -> None:
        """`evaluate` starts a request. `await_score` gives its answer, or None after a deadline.

        Unless it `may_cut_short`, all the final episodes are played, however long they take.
        """
        self._config, self._run, self._reporter = config, run, reporter
        self._evaluate, self._await_score, self._budget = evaluate, await_score, budget
        self._closing_seconds = _CLOSING_SHARE * 60 * (budget.minutes or 0)
        self._overrun = max(_MIN_GRACE_SECONDS, self._closing_seconds)
        self._grace = self._overrun if may_cut_short else math.inf
        self._last_score: Score | None = None
        self._clips, self._callbacks = 0, callbacks
        self._saved_best: Snapshot | None = None
        self.tracker = BestPolicyTracker(self._config)

    def stop_reason(self) -> str | None:
        """Say why training should end now, or give None if it should not."""
        if self.tracker.solved:
            return "solved"
        if self._callbacks and self._callbacks.wants_to_stop:
            return "callback"
        if self.tracker.is_on_a_plateau:
            return "plateau"
        if self._reporter.status.exhausted:
            return "steps"
        if (left := self._budget.seconds_left) == math.inf:
            return None
        one_round, one_evaluation = self._expected_seconds()
        needed = max(one_round, min(_CLOSING_EVALUATIONS * one_evaluation, self._closing_seconds))
        is_too_late = one_round > left + self._overrun
        return "minutes" if left <= (0 if is_too_late else needed) else None

    def begin_if_due(self, published: Callable[[], Snapshot]) -> None:
        if self.tracker.is_due(self._reporter.status.env_steps):
            self._begin(published())

    def record(self, score: Score) -> None:
        tracker, self._last_score = self.tracker, score
        self._reporter.record_images(score)
        self._check_metric(score)
        if longer_request := tracker.record(score):
            self._evaluate(longer_request)
            return
        assert tracker.last
        self._save_best(tracker.best)
        self._announce(*tracker.last, tracker.started_at)

    def save_policies(self, newest: Snapshot) -> None:
        self._run.save_policy("last", newest)
        self._save_best(self.tracker.best or newest)

    def score_the_best(self, final: Snapshot) -> Score | None:
        """Score it on seeds that had no part in choosing it, if there is time and no signal."""
        tracker, settings, reporter = self.tracker, self._config.eval, self._reporter
        if tracker.best and tracker.last_evaluated != final.version and not tracker.solved:
            self._compare_with_the_best(final)
        episodes, left = tracker.at_least(settings.final_episodes), self._budget.seconds_left
        request = EvaluationRequest(
            tracker.best or final, episodes, self._config.seed, Purpose.REPORTING
        )
        score, deadline = None, clock.now() + max(0, left) + self._grace
        if clock.now() + self._expected_seconds()[0] <= deadline:
            seconds = max(0, left) + self._grace / 3
            self._evaluate(replace(request, clip=settings.clips > 0, seconds=seconds))
            score = self._await_score(deadline)
            if not score and clock.now() < deadline:  # it was a signal
                return None
        if not score:
            reporter.say("There is no time for whole episodes, so the run has no closing score.")
            return None
        reporter.record_images(score)
        if len(score.returns) < episodes:
            reporter.say(f"There was time for {len(score.returns):,} of {episodes:,} episodes.")
        score = self._refined(request, score)
        if tracker.best is None:
            self._check_metric(score)
            self._announce(final, score, reporter.status.env_steps)
        return score

    def state(self) -> State:
        return {"clips": self._clips, "tracker": self.tracker.state()}

    def restore(self, state: State) -> None:
        self._clips = state["clips"]
        self.tracker.restore(state["tracker"])

    def _check_metric(self, score: Score) -> None:
        """Refuse a metric that no episode has had by the time of the first evaluation."""
        if not (name := self._config.eval.metric) or self.tracker.best:
            return
        seen = sorted({*self._reporter.metric_names, *score.metrics})
        if name not in seen:
            others = f"they had {', '.join(seen)}{suggest(name, seen)}" if seen else "none had any"
            raise RefusedError(
                f"eval.metric={name!r} is not a number or a flag in the last `info` of any episode "
                f"so far: {others}"
            )

    def _announce(self, snapshot: Snapshot, score: Score, env_steps: int) -> None:
        self._reporter.record_score(score, env_steps)
        if self._callbacks and not self._callbacks.wants_to_stop:
            is_best = (self.tracker.best or snapshot) is snapshot
            progress = self._budget.share_spent(env_steps)
            self._callbacks.notify(snapshot, score, env_steps, progress, is_best)

    def _expected_seconds(self) -> tuple[float, float]:
        """Estimate one round of episodes, which are played at once, and the whole closing score."""
        reporter, settings = self._reporter, self._config.eval
        if score := self._last_score:
            growth = max(1, reporter.episode_length / max(score.lengths))
            one_round = growth * score.seconds * min(1, settings.envs / len(score.returns))
        else:  # an episode that has not ended may well last as long again
            one_round = reporter.episode_seconds or min(
                reporter.seconds_in_command, _MAX_GUESS_SECONDS / _MARGIN
            )
        rounds = max(1, self.tracker.at_least(settings.final_episodes) / settings.envs)
        return _MARGIN * one_round, _MARGIN * one_round * rounds

    def _compare_with_the_best(self, final: Snapshot) -> None:
        """Evaluate the final policy, and then the best again, as far as there is time for each."""
        tracker, (one_round, one_evaluation) = self.tracker, self._expected_seconds()
        deadline = clock.now() + self._budget.seconds_left - one_round + _MIN_GRACE_SECONDS / 5
        if clock.now() + one_evaluation < deadline:
            self._begin(final, confirm=False)
            while tracker.is_evaluating and (score := self._await_score(deadline)):
                self.record(score)
        if tracker.last_evaluated != final.version:
            if clock.now() + one_evaluation >= deadline:  # and not a signal
                tracker.settle_without_evaluating(final)
        elif clock.now() + one_evaluation < deadline and (request := tracker.reevaluation()):
            self._evaluate(request)
            if score := self._await_score(deadline):
                tracker.record_reevaluation(score)
        self._save_best(tracker.best)

    def _refined(self, request: EvaluationRequest, score: Score) -> Score:
        """Add episodes to a score that is too rough. They count only if all of them end in time."""
        reporter, share = self._reporter, self._config.eval.final_error
        seconds = _EXTRA_SHARE * reporter.training_seconds
        seconds = min(max(seconds, _MIN_EXTRA_SECONDS), _MAX_EXTRA_SECONDS)
        seconds = max(0, min(seconds, self._budget.seconds_left))
        steps = reporter.status.env_steps
        episodes = episodes_to_add(score.judged(), share, steps, seconds) if share else 0
        if not episodes or self._expected_seconds()[0] > self._budget.seconds_left:
            return score
        reporter.say(f"Playing {episodes:,} more episodes, for a closer score.")
        self._evaluate(
            replace(request, episodes=episodes, index=request.index + 1, seconds=seconds)
        )
        more = self._await_score(clock.now() + 2 * seconds)
        return score.joined(more) if more else score

    def _save_best(self, best: Snapshot | None) -> None:
        if best is not None and best is not self._saved_best:
            self._run.save_policy("best", best)
            self._saved_best = best

    def _begin(self, snapshot: Snapshot, confirm: bool = True) -> None:
        status = self._reporter.status
        clips_due = min(int(status.progress * self._config.eval.clips), self._config.eval.clips - 1)
        request = self.tracker.begin(snapshot, status.env_steps, confirm)
        self._evaluate(replace(request, clip=clips_due > self._clips))
        self._clips = max(self._clips, clips_due)
        self._run.save_stage(status.env_steps, snapshot)
