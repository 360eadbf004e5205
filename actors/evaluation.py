"""The evaluator: plays whole, unclipped episodes with a snapshot."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from ..core.config import EvalConfig
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, Policy
from ..core.scores import Score, Trial
from ..core.seeds import env_seeds, random_stream
from ..core.types import Arrays, concatenate

_EPISODES_AT_ONCE = 16


@dataclass
class _Episode:
    env: EnvBatch
    observation: Arrays
    reward: float = 0.0
    length: int = 0
    over: bool = False
    capped: bool = False


class Evaluator:
    """Each episode has an environment and a seed to itself, and is played to its end.

    Taking the first episodes to finish in a batch would favour short ones.
    """

    def __init__(
        self, config: EvalConfig, make_env: Callable[[], EnvBatch], policy: Policy
    ) -> None:
        self._config, self._make_env, self._policy = config, make_env, policy
        self._envs: list[EnvBatch] = []
        self._play: Generator[None, None, Score] | None = None
        self._score: Score | None = None
        self.tally = Tally()

    def start(self, trial: Trial) -> None:
        """Any trial in progress is abandoned."""
        self._play, self._score = self._episodes(trial), None

    def step(self) -> bool:
        """Take a step in each episode. False if there is nothing left to play."""
        if self._play is not None:
            with self.tally.busy("evaluator"):
                try:
                    next(self._play)
                except StopIteration as end:
                    self._play, self._score = None, end.value
        return self._play is not None

    def score(self) -> Score | None:
        """The result of the last trial started, once it is complete."""
        return self._score

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _episodes(self, trial: Trial) -> Generator[None, None, Score]:
        self._policy.load(trial.snapshot)
        rng = random_stream(trial.seed, trial.purpose, trial.index)
        seeds = env_seeds(rng, trial.purpose, trial.episodes)
        while len(self._envs) < min(trial.episodes, _EPISODES_AT_ONCE):
            self._envs.append(self._make_env())

        episodes: list[_Episode] = []
        playing: list[_Episode] = []
        idle = list(self._envs)
        while playing or len(episodes) < trial.episodes:
            while idle and len(episodes) < trial.episodes:
                env = idle.pop()
                episodes.append(_Episode(env, env.reset(seeds[[len(episodes)]])))
                playing.append(episodes[-1])
            self._advance(playing, rng)
            idle += [episode.env for episode in playing if episode.over]
            playing = [episode for episode in playing if not episode.over]
            yield
        return Score(
            returns=[episode.reward for episode in episodes],
            lengths=[episode.length for episode in episodes],
            capped=sum(episode.capped for episode in episodes),
            epsilon=self._config.epsilon,
        )

    def _advance(self, playing: list[_Episode], rng: np.random.Generator) -> None:
        observation = concatenate([episode.observation for episode in playing])
        actions, _ = self._policy.act(observation, self._config.epsilon, rng)
        for episode, action in zip(playing, actions[:, None], strict=True):
            step = episode.env.step(action)
            episode.observation = step.observation
            episode.reward += float(step.reward[0])
            episode.length += 1
            at_the_cap = episode.length >= self._config.max_episode_steps
            episode.capped = at_the_cap and not step.terminated[0]
            episode.over = at_the_cap or bool(step.ended[0])
