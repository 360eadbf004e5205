"""The evaluator: scores a snapshot on whole, unclipped episodes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..core import clock
from ..core.config import EvalConfig
from ..core.errors import RefusedError
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, Policy
from ..core.scores import Score, Trial
from ..core.seeds import env_seeds, random_stream
from .episodes import EpisodePlayer
from .filming import ClipMaker


class Evaluator:
    """Plays one trial at a time, a step at each call, so that its owner stays responsive."""

    def __init__(
        self,
        config: EvalConfig,
        make_env: Callable[[], EnvBatch],
        policy: Policy,
        clip_maker: ClipMaker | None = None,
        threads: int = 1,
    ) -> None:
        self._epsilon, self._policy, self._clip_maker = config.epsilon, policy, clip_maker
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
        if self._clip_maker:
            self._clip_maker.close()
        self._player.close()

    def _play(self, trial: Trial) -> Iterator[bool]:
        if self._clip_maker:
            with suppress(Exception):  # the same error comes again at the clip, and is told then
                self._clip_maker.prepare()
        self._policy.load(trial.snapshot)
        rng = random_stream(trial.seed, trial.purpose, trial.index)
        seeds = env_seeds(rng, trial.purpose, trial.episodes)
        began = None  # at the first step, since making the environments is paid only once
        for episodes in self._player.play(self._policy, seeds, rng):  # noqa: B007
            began = began or clock.now()
            yield True
        score = Score(
            returns=[episode.reward for episode in episodes],
            lengths=[episode.length for episode in episodes],
            capped=sum(episode.capped for episode in episodes),
            epsilon=self._epsilon,
            traces=[episode.trace for episode in episodes],
            seconds=clock.now() - (began or 0.0),
        )
        if self._clip_maker and trial.pictures:
            try:
                score = replace(score, pictures=self._clip_maker.clips(self._policy))
            except Exception as error:  # an environment that cannot draw may still train well
                reason = str(error) if isinstance(error, RefusedError) else repr(error)
                score, self._clip_maker = replace(score, filming_error=reason), None
        self._score = score
