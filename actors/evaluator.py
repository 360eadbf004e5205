"""The evaluator: scores a snapshot on whole, unclipped episodes."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..core import clock
from ..core.config.settings import EvalConfig
from ..core.errors import RefusedError
from ..core.metrics import EvaluationProgress, Metrics
from ..core.protocols import Policy
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import env_seeds, random_stream
from ..envs.pools import EnvPool
from .episodes import EpisodePlayer
from .rendering import ClipMaker


class Evaluator:
    """Plays one request at a time, a step at each call, so that its owner stays responsive."""

    def __init__(
        self,
        config: EvalConfig,
        pool: EnvPool,
        policy: Policy,
        clip_maker: ClipMaker | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._config, self._policy, self._clip_maker = config, policy, clip_maker
        self._player = EpisodePlayer(pool, config.max_episode_steps, at_once=config.envs)
        self._work: Iterator[bool] = iter(())
        self._score: Score | None = None
        self._render_error: str | None = None
        self.metrics = metrics or Metrics()

    def start(self, request: EvaluationRequest) -> None:
        """Any request in progress is abandoned."""
        self._work, self._score = self._play(request), None

    def step(self) -> bool:
        """Take a step in each episode. False if there is nothing left to play."""
        with self.metrics.busy("evaluator"):
            return next(self._work, False)

    def report(self) -> Score | None:
        """Give the score of the last request, once, when it is complete."""
        score, self._score = self._score, None
        return score

    def finish(self, deadline: float = math.inf) -> Score | None:
        """Play the rest of the request, and give its score unless the deadline passes first."""
        while clock.now() < deadline and self.step():
            pass
        return self.report()

    def close(self) -> None:
        if self._clip_maker:
            self._clip_maker.close()
        self._player.close()

    def _play(self, request: EvaluationRequest) -> Iterator[bool]:
        deadline, player = clock.now() + request.seconds, self._player
        if self._clip_maker:
            with suppress(Exception):  # the same error comes again at the clip, and is told then
                self._clip_maker.prepare()
        self._policy.load(request.snapshot)
        rng = random_stream(request.seed, request.purpose, request.index)
        seeds = env_seeds(rng, request.purpose, request.episodes)
        began = None  # at the first step, since making the environments is paid only once
        for episodes in player.play(self._policy, seeds, rng, deadline):  # noqa: B007
            began = began or clock.now()
            self.metrics.evaluation = EvaluationProgress(player.finished, len(seeds), player.steps)
            yield True
        score = Score(
            returns=[episode.reward for episode in episodes],
            lengths=[episode.length for episode in episodes],
            capped=sum(episode.capped for episode in episodes),
            epsilon=self._config.epsilon,
            traces=[episode.trace for episode in episodes],
            seconds=clock.now() - (began or 0.0),
            infos=[episode.info for episode in episodes],
            metric=self._config.metric,
        )
        if self._clip_maker and request.clip:
            try:
                score = replace(score, images=self._clip_maker.clips(self._policy, deadline))
            except Exception as error:  # an environment that cannot draw may still train well
                self._render_error = str(error) if isinstance(error, RefusedError) else repr(error)
                self._clip_maker = None
        # Every later score repeats the error, since this one may be abandoned before it is read.
        self._score = replace(score, render_error=self._render_error)
