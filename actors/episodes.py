"""Plays whole episodes, several at once."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..core.protocols import EnvBatch, Policy
from ..core.types import Array, Arrays, EnvStep, concatenate, select
from ..envs.pool import EnvPool

_EPISODES_AT_ONCE = 16


@dataclass
class Episode:
    place: int
    """Its environment's, in the pool."""
    start: Arrays
    reward: float = 0.0
    length: int = 0
    over: bool = False
    capped: bool = False
    trace: int = 0
    """A hash of its actions, its rewards, and its first and last observations."""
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
        self._envs = EnvPool(make_env, threads)
        self._epsilon, self._cap, self._record = epsilon, cap, record

    def play(
        self, policy: Policy, seeds: Array, rng: np.random.Generator
    ) -> Iterator[list[Episode]]:
        """Yields the episodes begun so far, after each step of those in play."""
        idle = list(self._envs.grow_to(min(len(seeds), _EPISODES_AT_ONCE)))
        episodes: list[Episode] = []
        playing: list[Episode] = []
        observations: list[Arrays] = []  # together, a row for each episode in play
        while playing or len(episodes) < len(seeds):
            while idle and len(episodes) < len(seeds):
                place = idle.pop()
                observations.append(self._envs.reset(place, seeds[[len(episodes)]]))
                episodes.append(Episode(place, observations[-1], trace=_hash(observations[-1], 0)))
                playing.append(episodes[-1])
            actions, _ = policy.act(concatenate(observations), self._epsilon, rng)
            step = self._envs.step([episode.place for episode in playing], actions)
            self._count(playing, actions, step)
            observations = [select(step.observation, np.array([not e.over for e in playing]))]
            idle += [episode.place for episode in playing if episode.over]
            playing = [episode for episode in playing if not episode.over]
            yield episodes

    def close(self) -> None:
        self._envs.close()

    def _count(self, playing: list[Episode], actions: Array, step: EnvStep) -> None:
        results = step.reward.tolist(), step.terminated.tolist(), step.truncated.tolist()
        rows = enumerate(zip(playing, actions.tolist(), *results, strict=True))
        for row, (episode, action, reward, terminated, truncated) in rows:
            episode.reward += reward
            episode.length += 1
            episode.capped = episode.length >= self._cap and not terminated
            episode.over = episode.capped or terminated or truncated
            ending = _hash(step.reached, row) if episode.over else 0
            episode.trace = hash((episode.trace, action, reward, ending))
            if self._record:
                episode.steps.append((actions[row : row + 1], step.row(row)))


def _hash(observations: Arrays, row: int) -> int:
    return zlib.crc32(b"".join(field[row].tobytes() for field in observations.values()))
