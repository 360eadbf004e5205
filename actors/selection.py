"""When to evaluate, which policy is the best, and whether the task is solved."""

import math

from ..core.config import Config
from ..core.scores import Score, Trial
from ..core.seeds import Purpose
from ..core.types import Snapshot, State

_STANDARD_ERRORS = 3
_MOST_EPISODES = 2_000  # in one evaluation, however short they are
_CONFIRMING_FACTOR = 4  # each attempt to confirm has this many times the episodes of the last
_MOST_CONFIRMING_EFFORT = 20  # in evaluations of `eval.least_steps`


def episodes_to_add(score: Score, error_share: float, env_steps: int, seconds: float) -> int:
    """Say how many more episodes bring a closing score's standard error to a share of its mean.

    They take at most `seconds`, and a tenth of the run's steps or three times those played so far.
    """
    played, steps = len(score.returns), sum(score.lengths)
    if score.standard_error <= (wanted := error_share * abs(score.mean)):
        return 0
    needed = (score.standard_error / wanted) ** 2 - 1 if wanted else math.inf
    affordable = min(max(3, env_steps / 10 / steps), seconds / max(score.seconds, 1e-9))
    return min(math.floor(played * min(needed, affordable)), _MOST_EPISODES)


class Selector:
    """Counts in steps, never in seconds, so that a run in one process repeats exactly."""

    def __init__(self, config: Config) -> None:
        self._config, self._seed = config.eval, config.seed
        self._trial: Trial | None = None
        self._trials = 0
        self._enough_episodes = 0  # to take `eval.least_steps`
        self._spent = 0  # evaluation steps since `started_at`
        self._mark: float | None = None
        self._confirming = False
        self._last: tuple[Snapshot, float] | None = None  # with its mean
        self.started_at = 0
        """The training step at which the last evaluation began."""
        self.best: Snapshot | None = None
        self.best_mean: float | None = None
        self.last_judged: int | None = None
        """The version of the last policy to be scored."""
        self.solved = False

    @property
    def is_judging(self) -> bool:
        return self._trial is not None

    def at_least(self, episodes: int) -> int:
        """More, if they are short."""
        return max(episodes, self._enough_episodes)

    def is_due(self, env_steps: int) -> bool:
        pause = max(self._config.period_steps, self._spent / self._config.share)
        return not self.is_judging and not self.solved and env_steps - self.started_at >= pause

    def begin(self, snapshot: Snapshot, env_steps: int, confirm: bool = True) -> Trial:
        self.started_at, self._spent, self._confirming = env_steps, 0, False
        self._mark = self._config.solved_score if confirm else None
        return self._next_trial(snapshot, self.at_least(self._config.episodes))

    def record(self, score: Score) -> Trial | None:
        """Take the last trial's score. If it is too brief, or looks solved, give a longer trial."""
        assert self._trial is not None
        snapshot, self._trial = self._trial.snapshot, None
        self._spent += sum(score.lengths)
        if episodes := self._episodes_to_play_next(score):
            return self._next_trial(snapshot, episodes)
        self.last_judged, self._last = snapshot.version, (snapshot, score.mean)
        if self.solved or self.best_mean is None or score.mean >= self.best_mean:
            self.best, self.best_mean = snapshot, score.mean
        return None

    def rematch(self) -> Trial | None:
        """If the last policy lost. The best was picked for a high score, which may be luck."""
        if self.best is None or self._last is None or self._last[0] is self.best:
            return None
        self._trials += 1
        episodes = self.at_least(self._config.episodes)
        return Trial(self.best, episodes, self._seed, Purpose.SELECTION, self._trials)

    def record_rematch(self, score: Score) -> None:
        assert self.best and self._last
        self.best, self.best_mean = max(self._last, (self.best, score.mean), key=lambda x: x[1])

    def state(self) -> State:
        """A trial in progress is not part of it."""
        return {
            "trials": self._trials,
            "spent": self._spent,
            "started_at": self.started_at,
            "last_judged": self.last_judged,
            "best": self.best and {"version": self.best.version, "weights": self.best.online},
            "best_mean": self.best_mean,
            "solved_score": self._config.solved_score if self.solved else None,
        }

    def restore(self, state: State) -> None:
        self._trials, self._spent = state["trials"], state["spent"]
        self.started_at, self.last_judged = state["started_at"], state["last_judged"]
        if best := state["best"]:
            self.best = Snapshot(best["version"], best["weights"], {})
        self.best_mean = state["best_mean"]
        reached, wanted = state["solved_score"], self._config.solved_score
        self.solved = reached is not None and wanted is not None and reached >= wanted

    @staticmethod
    def without_scores(state: State, env_steps: int) -> State:
        """Give a state that knows no best policy, and waits a whole pause to evaluate again."""
        scores = dict.fromkeys(("last_judged", "best", "best_mean", "solved_score"))
        return state | scores | {"started_at": env_steps}

    def _episodes_to_play_next(self, score: Score) -> int | None:
        config, played, steps = self._config, len(score.returns), sum(score.lengths)
        if not self._confirming:
            self._enough_episodes = min(played * config.least_steps // steps, _MOST_EPISODES)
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
        affordable = _CONFIRMING_FACTOR * steps <= _MOST_CONFIRMING_EFFORT * config.least_steps
        return more if promising and affordable and not self.solved else None

    def _next_trial(self, snapshot: Snapshot, episodes: int) -> Trial:
        self._trials += 1
        self._trial = Trial(snapshot, episodes, self._seed, Purpose.SELECTION, self._trials)
        return self._trial
