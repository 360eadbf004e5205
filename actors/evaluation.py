"""The evaluator: scores a snapshot on whole, unclipped episodes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..core.config import EvalConfig
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, Policy
from ..core.scores import Score, Trial
from ..core.seeds import env_seeds, random_stream
from .episodes import EpisodePlayer


class Evaluator:
    def __init__(
        self,
        config: EvalConfig,
        make_env: Callable[[], EnvBatch],
        policy: Policy,
        illustrate: Callable[[Policy], dict[str, bytes]] | None = None,
        threads: int = 1,
    ) -> None:
        self._epsilon, self._policy, self._illustrate = config.epsilon, policy, illustrate
        self._player = EpisodePlayer(
            make_env, config.epsilon, config.max_episode_steps, threads=threads
        )
        self._work: Iterator[bool] = iter(())
        self._score: Score | None = None
        self.tally = Tally()

    def start(self, trial: Trial) -> None:
        """Any trial in progress is abandoned."""
        self._work, self._score = self._play(trial), None

    def step(self) -> bool:
        """Take a step in each episode. False if there is nothing left to play."""
        with self.tally.busy("evaluator"):
            return next(self._work, False)

    def score(self) -> Score | None:
        """The result of the last trial started, handed over once, when it is complete."""
        score, self._score = self._score, None
        return score

    def close(self) -> None:
        self._player.close()

    def _play(self, trial: Trial) -> Iterator[bool]:
        self._policy.load(trial.snapshot)
        rng = random_stream(trial.seed, trial.purpose, trial.index)
        seeds = env_seeds(rng, trial.purpose, trial.episodes)
        for episodes in self._player.play(self._policy, seeds, rng):  # noqa: B007
            yield True
        score = Score(
            returns=[episode.reward for episode in episodes],
            lengths=[episode.length for episode in episodes],
            capped=sum(episode.capped for episode in episodes),
            epsilon=self._epsilon,
        )
        if self._illustrate and trial.pictures:
            try:
                score = replace(score, pictures=self._illustrate(self._policy))
            except Exception as error:  # an environment that cannot draw may still train well
                score = replace(score, filming_error=repr(error))
        self._score = score
