"""Plays whole episodes, several at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from ..core.protocols import EnvBatch, Policy
from ..core.types import Array, Arrays, EnvStep, concatenate

_EPISODES_AT_ONCE = 16


@dataclass
class Episode:
    env: EnvBatch
    start: Arrays
    observation: Arrays
    reward: float = 0.0
    length: int = 0
    over: bool = False
    capped: bool = False
    steps: list[tuple[Array, EnvStep]] = field(default_factory=list)
    """Each action and what came of it, if the player records."""


class EpisodePlayer:
    """Each episode has an environment and a seed to itself, and is played to its end or the cap.

    Taking the first episodes to finish in a batch would favour short ones.
    """

    def __init__(
        self,
        make_env: Callable[[], EnvBatch],
        epsilon: float,
        cap: int,
        record: bool = False,
        threads: int = 1,
    ) -> None:
        """More `threads` are only for environments that work outside Python's lock."""
        self._pool = ThreadPoolExecutor(threads, "episodes")
        self._map = self._pool.map if threads > 1 else map
        self._make_env, self._epsilon, self._cap, self._record = make_env, epsilon, cap, record
        self._envs: list[EnvBatch] = []

    def play(
        self, policy: Policy, seeds: Array, rng: np.random.Generator
    ) -> Iterator[list[Episode]]:
        """Yields the episodes begun so far, after each step of those in play."""
        while len(self._envs) < min(len(seeds), _EPISODES_AT_ONCE):
            self._envs.append(self._make_env())
        episodes: list[Episode] = []
        playing: list[Episode] = []
        idle = list(self._envs)
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                env = idle.pop()
                start = env.reset(seeds[[len(episodes)]])
                episodes.append(Episode(env, start, start))
                playing.append(episodes[-1])
            self._advance(policy, playing, rng)
            idle += [episode.env for episode in playing if episode.over]
            playing = [episode for episode in playing if not episode.over]
            yield episodes

    def close(self) -> None:
        self._pool.shutdown()
        for env in self._envs:
            env.close()

    def _advance(self, policy: Policy, playing: list[Episode], rng: np.random.Generator) -> None:
        observation = concatenate([episode.observation for episode in playing])
        actions, _ = policy.act(observation, self._epsilon, rng)
        steps = self._map(
            lambda episode, action: episode.env.step(action), playing, actions[:, None]
        )
        for episode, action, step in zip(playing, actions[:, None], steps, strict=True):
            if self._record:
                episode.steps.append((action, step))
            episode.observation = step.observation
            episode.reward += float(step.reward[0])
            episode.length += 1
            episode.capped = episode.length >= self._cap and not step.terminated[0]
            episode.over = episode.capped or bool(step.ended[0])
