"""Decides when to evaluate, which policy is the best, and whether the task is solved."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..core import clock
from ..core.config.settings import Config
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import Purpose
from ..core.storage.run_folder import RunFolder
from ..core.types import Snapshot, State
from .reporter import Reporter

_STANDARD_ERRORS = 3
_MAX_EPISODES = 2_000  # in one evaluation, however short they are
_CONFIRMING_FACTOR = 4  # each attempt to confirm has this many times the episodes of the last
_MAX_CONFIRMING_EFFORT = 20  # in evaluations of `eval.least_steps`
_EXTRA_SHARE = 0.1  # of the training time, for more episodes behind a rough closing score
_MIN_EXTRA_SECONDS, _MAX_EXTRA_SECONDS = 10.0, 120.0


def episodes_to_add(score: Score, error_share: float, env_steps: int, seconds: float) -> int:
    """Say how many more episodes bring a closing score's standard error to a share of its mean.

    They take at most `seconds`, and a tenth of the run's steps or three times those played so far.
    """
    played, steps = len(score.returns), sum(score.lengths)
    if score.standard_error <= (wanted := error_share * abs(score.mean)):
        return 0
    needed = (score.standard_error / wanted) ** 2 - 1 if wanted else math.inf
    affordable = min(max(3, env_steps / 10 / steps), seconds / max(score.seconds, 1e-9))
    return min(math.floor(played * min(needed, affordable)), _MAX_EPISODES)


class BestPolicyTracker:
    """Chooses what to evaluate next, and remembers the policy that has scored the most.

    It counts in steps, never in seconds, so that a run in one process repeats exactly.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._seed = config.eval, config.seed
        self._request: EvaluationRequest | None = None
        self._requests = 0
        self._enough_episodes = 0  # to take `eval.least_steps`
        self._spent = 0  # evaluation steps since `started_at`
        self._mark: float | None = None
        self._confirming = False
        self._last: tuple[Snapshot, float] | None = None  # with its mean
        self.started_at = 0
        """The training step at which the last evaluation began."""
        self.best: Snapshot | None = None
        self.best_mean: float | None = None
        self.last_evaluated: int | None = None
        """The version of the last policy to be scored."""
        self.solved = False

    @property
    def is_evaluating(self) -> bool:
        return self._request is not None

    def at_least(self, episodes: int) -> int:
        """Give this number of episodes, or more if they are short."""
        return max(episodes, self._enough_episodes)

    def is_due(self, env_steps: int) -> bool:
        pause = max(self._config.period_steps, self._spent / self._config.share)
        return not self.is_evaluating and not self.solved and env_steps - self.started_at >= pause

    def begin(self, snapshot: Snapshot, env_steps: int, confirm: bool = True) -> EvaluationRequest:
        self.started_at, self._spent, self._confirming = env_steps, 0, False
        self._mark = self._config.solved_score if confirm else None
        self._request = self._next_request(snapshot, self.at_least(self._config.episodes))
        return self._request

    def record(self, score: Score) -> EvaluationRequest | None:
        """Take the last request's score. If it is too brief, or looks solved, ask for more."""
        assert self._request is not None
        snapshot, self._request = self._request.snapshot, None
        self._spent += sum(score.lengths)
        if episodes := self._episodes_to_play_next(score):
            self._request = self._next_request(snapshot, episodes)
            return self._request
        self.last_evaluated, self._last = snapshot.version, (snapshot, score.mean)
        if self.solved or self.best_mean is None or score.mean >= self.best_mean:
            self.best, self.best_mean = snapshot, score.mean
        return None

    def reevaluation(self) -> EvaluationRequest | None:
        """Ask for the best policy again if the last one lost, since its high score may be luck."""
        if self.best is None or self._last is None or self._last[0] is self.best:
            return None
        return self._next_request(self.best, self.at_least(self._config.episodes))

    def record_reevaluation(self, score: Score) -> None:
        assert self.best and self._last
        self.best, self.best_mean = max(self._last, (self.best, score.mean), key=lambda x: x[1])

    def state(self) -> State:
        """A request in progress is not part of it."""
        return {
            "requests": self._requests,
            "spent": self._spent,
            "started_at": self.started_at,
            "last_evaluated": self.last_evaluated,
            "best": self.best and {"version": self.best.version, "weights": self.best.online},
            "best_mean": self.best_mean,
            "solved_score": self._config.solved_score if self.solved else None,
        }

    def restore(self, state: State) -> None:
        self._requests, self._spent = state["requests"], state["spent"]
        self.started_at, self.last_evaluated = state["started_at"], state["last_evaluated"]
        if best := state["best"]:
            self.best = Snapshot(best["version"], best["weights"], {})
        self.best_mean = state["best_mean"]
        reached, wanted = state["solved_score"], self._config.solved_score
        self.solved = reached is not None and wanted is not None and reached >= wanted

    @staticmethod
    def without_scores(state: State, env_steps: int) -> State:
        """Give a state that knows no best policy, and waits a whole pause to evaluate again."""
        scores = dict.fromkeys(("last_evaluated", "best", "best_mean", "solved_score"))
        return state | scores | {"started_at": env_steps}

    def _episodes_to_play_next(self, score: Score) -> int | None:
        config, played, steps = self._config, len(score.returns), sum(score.lengths)
        if not self._confirming:
            self._enough_episodes = min(played * config.least_steps // steps, _MAX_EPISODES)
            if self._enough_episodes > 2 * played:  # or a lucky score might never be beaten
                return self._enough_episodes
        if self._mark is None or score.mean < self._mark:
            return None
        more = _CONFIRMING_FACTOR * played
        if not self._confirming:
            self._confirming = True
            return max(config.confirm_episodes, more if config.least_steps else 0)
        margin = _STANDARD_ERRORS * score.standard_error
        self.solved = score.mean - margin >= self._mark
        promising = score.mean - margin / math.sqrt(_CONFIRMING_FACTOR) >= self._mark
        affordable = _CONFIRMING_FACTOR * steps <= _MAX_CONFIRMING_EFFORT * config.least_steps
        return more if promising and affordable and not self.solved else None

    def _next_request(self, snapshot: Snapshot, episodes: int) -> EvaluationRequest:
        self._requests += 1
        return EvaluationRequest(snapshot, episodes, self._seed, Purpose.SELECTION, self._requests)


class EvaluationScheduler:
    """Has policies evaluated when they are due, and saves those worth keeping."""

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        reporter: Reporter,
        evaluate: Callable[[EvaluationRequest], None],
        await_score: Callable[[float], Score | None],
    ) -> None:
        """`evaluate` starts a request. `await_score` gives its answer, or None after a deadline."""
        self._config, self._run, self._reporter = config, run, reporter
        self._evaluate, self._await_score = evaluate, await_score
        self._clips = 0
        self._saved_best: Snapshot | None = None
        self.tracker = BestPolicyTracker(self._config)

    def begin_if_due(self, published: Callable[[], Snapshot]) -> None:
        if self.tracker.is_due(self._reporter.status.env_steps):
            self._begin(published())

    def record(self, score: Score) -> None:
        tracker = self.tracker
        self._reporter.record_images(score)
        if longer_request := tracker.record(score):
            self._evaluate(longer_request)
            return
        self._reporter.record_score(score, tracker.started_at)
        self._save_best(tracker.best)

    def save_policies(self, newest: Snapshot) -> None:
        self._run.save_policy("last", newest)
        self._save_best(self.tracker.best or newest)

    def score_the_best(self, final: Snapshot) -> Score | None:
        """Score it on seeds that had no part in choosing it. A signal leaves it with no score."""
        tracker = self.tracker
        contested = tracker.best is not None and tracker.last_evaluated != final.version
        if contested and not tracker.solved:
            self._begin(final, confirm=False)
            while tracker.is_evaluating and (score := self._await_score(math.inf)):
                self.record(score)
            self._reevaluate()
        settings, seed = self._config.eval, self._config.seed
        episodes = tracker.at_least(settings.final_episodes)
        request = EvaluationRequest(tracker.best or final, episodes, seed, Purpose.REPORTING)
        self._evaluate(replace(request, clip=settings.clips > 0))
        if score := self._await_score(math.inf):
            self._reporter.record_images(score)
            score = self._refined(request, score)
            if tracker.best is None:
                self._reporter.record_score(score, self._reporter.status.env_steps)
        return score

    def state(self) -> State:
        return {"clips": self._clips, "tracker": self.tracker.state()}

    def restore(self, state: State) -> None:
        self._clips = state["clips"]
        self.tracker.restore(state["tracker"])

    def _refined(self, request: EvaluationRequest, score: Score) -> Score:
        """Add episodes to a score that is too rough. They count only if all of them end in time."""
        reporter, share = self._reporter, self._config.eval.final_error
        seconds = _EXTRA_SHARE * reporter.training_seconds
        seconds = min(max(seconds, _MIN_EXTRA_SECONDS), _MAX_EXTRA_SECONDS)
        episodes = episodes_to_add(score, share, reporter.status.env_steps, seconds) if share else 0
        if not episodes:
            return score
        reporter.say(f"Playing {episodes:,} more episodes, for a closer score.")
        self._evaluate(replace(request, episodes=episodes, index=request.index + 1))
        more = self._await_score(clock.now() + 2 * seconds)
        return score.joined(more) if more else score

    def _reevaluate(self) -> None:
        if request := self.tracker.reevaluation():
            self._evaluate(request)
            if score := self._await_score(math.inf):
                self.tracker.record_reevaluation(score)
                self._save_best(self.tracker.best)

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
