"""Keeps track of which policy is the best, and of whether the task is solved."""

import math

from ..core.config.settings import Config
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import Purpose
from ..core.types import Snapshot, State

MAX_EPISODES = 2_000  # in one evaluation, however short they are
_STANDARD_ERRORS = 3
_LEAST_STEPS_SHARE = 0.25  # of the training steps, so that a short run has short evaluations
_MAX_CONFIRMING_EFFORT = 12  # in evaluations that take those steps


class BestPolicyTracker:
    """Chooses what to evaluate next, and remembers the policy that has scored the most.

    It counts in steps, never in seconds, so that a run in one process repeats exactly.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._seed = config.eval, config.seed
        self._is_warm = bool(config.init)  # its first policy may be hard to beat
        self._request: EvaluationRequest | None = None
        self._requests = 0
        self._enough_episodes = 0  # to take `eval.least_steps`
        self._spent = 0  # evaluation steps since `started_at`
        self._mark: float | None = None
        self._confirming = False
        self._pooled: Score | None = None  # the episodes so far, of a request that is extended
        self.last: tuple[Snapshot, Score] | None = None
        """The last policy to be evaluated, with all the episodes that it was judged by."""
        self.started_at = 0
        """The training step at which the last evaluation began."""
        self.best: Snapshot | None = None
        self.best_mean: float | None = None
        """The best policy's mean return or metric, negated if the lowest is wanted."""
        self.last_evaluated: int | None = None
        """The version of the last policy to be scored."""
        self.solved = False
        self._without_gain = 0  # evaluations in a row

    @property
    def is_evaluating(self) -> bool:
        return self._request is not None

    @property
    def is_on_a_plateau(self) -> bool:
        return self._without_gain >= (self._config.patience or math.inf)

    def at_least(self, episodes: int) -> int:
        """Give this number of episodes, or more if they are short."""
        return max(episodes, self._enough_episodes)

    def is_due(self, env_steps: int) -> bool:
        pause = max(self._config.period_steps, self._spent / self._config.share)
        is_time = env_steps - self.started_at >= pause or (self._is_warm and not self._requests)
        return is_time and not self.is_evaluating and not self.solved

    def begin(self, snapshot: Snapshot, env_steps: int, confirm: bool = True) -> EvaluationRequest:
        self.started_at, self._spent, self._confirming = env_steps, 0, False
        self._mark, self._pooled = self._target if confirm else None, None
        self._request = self._next_request(snapshot, self._config.episodes)
        return self._request

    def record(self, score: Score) -> EvaluationRequest | None:
        """Take the last request's score. If it is too brief, or looks solved, ask for more."""
        assert self._request is not None
        snapshot, self._request = self._request.snapshot, None
        self._spent += sum(score.lengths)
        self._pooled = score = self._pooled.joined(score) if self._pooled else score
        if episodes := self._episodes_to_play_next(self._judged(score)):
            self._request = self._next_request(snapshot, episodes)
            return self._request
        self.last_evaluated, self.last = snapshot.version, (snapshot, score)
        mean = self._judged(score).mean
        to_beat = -math.inf if self.best_mean is None else self.best_mean
        self._without_gain = 0 if mean > to_beat else self._without_gain + 1
        if self.solved or mean >= to_beat:
            self.best, self.best_mean = snapshot, mean
        return None

    def reevaluation(self) -> EvaluationRequest | None:
        """Ask for the best policy again if the last one lost, since its high score may be luck."""
        if self.best is None or self.last is None or self.last[0] is self.best:
            return None
        return self._next_request(self.best, self.at_least(self._config.episodes))

    def record_reevaluation(self, score: Score) -> None:
        assert self.best and self.last
        means = [(policy, self._judged(x).mean) for policy, x in (self.last, (self.best, score))]
        self.best, self.best_mean = max(means, key=lambda pair: pair[1])

    def settle_without_evaluating(self, final: Snapshot) -> None:
        """Take the final policy for the best, if the run was still improving when last scored."""
        if self.best and self.best.version == self.last_evaluated:
            self.best = final

    def state(self) -> State:
        """A request in progress is not part of it."""
        return {
            "requests": self._requests,
            "spent": self._spent,
            "started_at": self.started_at,
            "last_evaluated": self.last_evaluated,
            "best": self.best and {"version": self.best.version, "weights": self.best.online},
            "best_mean": self.best_mean,
            "solved_score": self._target if self.solved else None,
            # A run that stopped on a plateau, and is resumed, is meant to try again.
            "without_gain": 0 if self.is_on_a_plateau else self._without_gain,
        }

    def restore(self, state: State) -> None:
        self._requests, self._spent = state["requests"], state["spent"]
        self.started_at, self.last_evaluated = state["started_at"], state["last_evaluated"]
        if best := state["best"]:
            self.best = Snapshot(best["version"], best["weights"], {})
        self.best_mean, self._without_gain = state["best_mean"], state.get("without_gain", 0)
        reached, wanted = state["solved_score"], self._target
        self.solved = reached is not None and wanted is not None and reached >= wanted

    @staticmethod
    def without_scores(state: State, env_steps: int) -> State:
        """Give a state that knows no best policy, and waits a whole pause to evaluate again."""
        scores = dict.fromkeys(("last_evaluated", "best", "best_mean", "solved_score"))
        return state | scores | {"started_at": env_steps, "without_gain": 0}

    @property
    def _target(self) -> float | None:
        mark = self._config.solved_score
        return None if mark is None else self._config.sign * mark

    def _judged(self, score: Score) -> Score:
        return score.judged(self._config.sign)

    def _episodes_to_play_next(self, score: Score) -> int | None:
        config, played, steps = self._config, len(score.lengths), sum(score.lengths)
        least_steps = min(config.least_steps, int(_LEAST_STEPS_SHARE * self.started_at))
        if not self._confirming:
            self._enough_episodes = min(played * least_steps // steps, MAX_EPISODES)
            # More episodes tell a lucky score from a good one. Equal returns at a tie need none.
            is_stuck = score.mean == self.best_mean and not score.standard_error
            if self._enough_episodes > 2 * played and not is_stuck:
                return self._enough_episodes - played
        if self._mark is None or score.mean < self._mark:
            return None
        if not self._confirming:  # on fresh episodes, since these may have been chosen by luck
            self._confirming, self._pooled = True, None
            # A few come first, since most attempts fail. More are free if they are played at once.
            return min(max(config.confirm_episodes // 4, config.envs), config.confirm_episodes)
        lead, margin = score.mean - self._mark, _STANDARD_ERRORS * score.standard_error
        missing = config.confirm_episodes - played
        self.solved = lead >= margin and missing <= 0 and len(score.returns) > 1
        # The margin falls with the square root of the episodes.
        growth = max(config.confirm_episodes / played, _MAX_CONFIRMING_EFFORT * least_steps / steps)
        if self.solved or lead + score.standard_error / 2 < margin / math.sqrt(growth):
            return None
        return missing if missing > 0 else played if growth >= 2 else None

    def _next_request(self, snapshot: Snapshot, episodes: int) -> EvaluationRequest:
        self._requests += 1
        return EvaluationRequest(snapshot, episodes, self._seed, Purpose.SELECTION, self._requests)
