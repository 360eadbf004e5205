"""When to evaluate, which policy is the best, and whether the task is solved."""

from ..core.config import Config
from ..core.scores import Score, Trial
from ..core.seeds import Purpose
from ..core.types import Snapshot

_STANDARD_ERRORS = 3


class Selector:
    """Counts in steps, never in seconds, so that a run in one process repeats exactly."""

    def __init__(self, config: Config) -> None:
        self._config, self._seed = config.eval, config.seed
        self._trial: Trial | None = None
        self._trials = 0
        self._spent = 0  # evaluation steps since `started_at`
        self._mark: float | None = None
        self._confirming = False
        self.started_at = 0
        """The training step at which the last evaluation began."""
        self.best: Snapshot | None = None
        self.best_mean = float("-inf")
        self.solved = False

    def is_due(self, env_steps: int) -> bool:
        pause = max(self._config.period_steps, self._spent / self._config.share)
        return self._trial is None and not self.solved and env_steps - self.started_at >= pause

    def begin(self, snapshot: Snapshot, env_steps: int, confirm: bool = True) -> Trial:
        self.started_at, self._spent, self._confirming = env_steps, 0, False
        self._mark = self._config.solved_score if confirm else None
        return self._next_trial(snapshot, self._config.episodes)

    def record(self, score: Score) -> Trial | None:
        """Take the last trial's score. If it looks solved, give a longer trial to confirm it."""
        assert self._trial is not None
        snapshot, self._trial = self._trial.snapshot, None
        self._spent += sum(score.lengths)
        if self._mark is not None and self._confirming:
            self.solved = score.mean - _STANDARD_ERRORS * score.standard_error >= self._mark
        elif self._mark is not None and score.mean >= self._mark:
            self._confirming = True
            return self._next_trial(snapshot, self._config.confirm_episodes)
        if self.solved or score.mean >= self.best_mean:
            self.best, self.best_mean = snapshot, score.mean
        return None

    def _next_trial(self, snapshot: Snapshot, episodes: int) -> Trial:
        self._trials += 1
        self._trial = Trial(snapshot, episodes, self._seed, Purpose.SELECTION, self._trials)
        return self._trial
