"""Plays whole episodes, several at once."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..core import clock
from ..core.episode_info import Info, metrics_in
from ..core.protocols import Policy
from ..core.types import Array, Arrays, EnvStep, concatenate, select
from ..envs.pools import EnvPool


@dataclass
class Episode:
    """Records one episode while it is played."""

    start: Arrays = field(default_factory=dict)
    began_at: float = 0.0
    reward: float = 0.0
    last_reward: float = 0.0
    length: int = 0
    capped: bool = False
    info: Info = field(default_factory=dict)
    """The environment's own metrics, once the episode is over."""
    trace: int = 0
    """A hash of its actions, its rewards, and its first and last observations."""
    steps: list[tuple[Array, Arrays, EnvStep]] = field(default_factory=list)
    """Each action, its extras and what came of it, if the player records."""

    def begin(self, observations: Arrays, row: int) -> None:
        """Start from a row of `observations`. What a copy played before it crashed is dropped."""
        self.start, self.began_at = select(observations, slice(row, row + 1)), clock.now()
        self.reward = self.last_reward = 0.0
        self.length, self.trace, self.steps = 0, _hash(observations, row), []


class EpisodePlayer:
    """Each episode has an environment and a seed to itself, and is played to its end or the cap.

    Taking the first episodes to finish in a batch would favour short ones.
    """

    def __init__(self, pool: EnvPool, cap: int, record: bool = False, at_once: int = 16) -> None:
        self._pool, self._cap, self._record, self._at_once = pool, cap, record, at_once
        self.finished = self.steps = 0

    def play(
        self, policy: Policy, seeds: Array, rng: np.random.Generator, deadline: float = math.inf
    ) -> Iterator[list[Episode]]:
        """Yield the episodes begun so far, after each step.

        The first are always played. Others begin only if the longest so far would end in time.
        """
        self._idle = list(range(self._pool.grow_to(min(len(seeds), self._at_once))))
        self._policy, self._state = policy, policy.initial_state(len(self._idle))
        self._playing: dict[int, Episode] = {}
        self._acted: dict[int, tuple[Array, Arrays, int]] = {}  # with the row of each place
        self._ready: list[int] = []
        self._observations: list[Arrays] = []  # together, a row for each place that is ready
        self._longest_seconds, self.finished, self.steps = 0.0, 0, 0
        episodes: list[Episode] = []
        while True:
            if self._idle and len(episodes) < len(seeds):
                in_time = not episodes or clock.now() + self._longest_seconds <= deadline
                if in_time and not (self._playing and self._pool.resets_together):
                    episodes += self._start(seeds[len(episodes) :][: len(self._idle)])
            if not self._playing:
                return
            places, step = self._pool.step(self._ready, self._act(rng))
            self._ready, self._observations = [], []
            if step:
                self._count(places, step)
            yield episodes

    def close(self) -> None:
        self._pool.close()

    def _start(self, seeds: Array) -> list[Episode]:
        started = {self._idle.pop(): Episode() for _ in seeds}
        self._playing |= started
        if (observations := self._pool.reset(list(started), seeds)) is not None:
            for row, place in enumerate(started):
                self._begin(place, observations, row)
            self._ready += started
            self._observations.append(observations)
        return list(started.values())

    def _begin(self, place: int, observations: Arrays, row: int) -> None:
        self._playing[place].begin(observations, row)
        for name, fresh in self._policy.initial_state(1).items():
            self._state[name][place] = fresh[0]

    def _act(self, rng: np.random.Generator) -> Array:
        if not (places := self._ready):
            return np.empty(0)
        if state := self._state:
            rewards = np.array([self._playing[place].last_reward for place in places])
            state = self._policy.observe(select(state, np.array(places)), rewards)
        actions, extras, state = self._policy.act(concatenate(self._observations), state, rng)
        for name, array in state.items():
            self._state[name][places] = array
        self._acted |= {place: (actions, extras, row) for row, place in enumerate(places)}
        return actions

    def _count(self, places: list[int], step: EnvStep) -> None:
        going_on = []
        columns = (step.reward, step.terminated, step.truncated, step.skipped)
        results = zip(places, *(column.tolist() for column in columns), strict=True)
        for row, (place, reward, terminated, truncated, skipped) in enumerate(results):
            episode = self._playing.get(place)
            if episode is None or not (skipped or episode.start):  # it is of an abandoned request
                continue
            if skipped:
                self._begin(place, step.observation, row)
                going_on.append(row)
                continue
            actions, extras, own = self._acted[place]
            self.steps += 1
            episode.reward, episode.last_reward = episode.reward + reward, reward
            episode.length += 1
            episode.capped = episode.length >= self._cap and not terminated
            is_over = episode.capped or terminated or truncated
            ending = _hash(step.reached, row) if is_over else 0
            episode.trace = hash(
                (episode.trace, zlib.crc32(actions[own].tobytes()), reward, ending)
            )
            if self._record:
                rows = slice(own, own + 1)
                episode.steps.append((actions[rows], select(extras, rows), step.row(row)))
            if is_over:
                episode.info = metrics_in(step.info[row])
                self._finish(place)
            else:
                going_on.append(row)
        self._ready = [places[row] for row in going_on]
        self._observations = [select(step.observation, np.array(going_on, int))]

    def _finish(self, place: int) -> None:
        seconds = clock.now() - self._playing.pop(place).began_at
        self._longest_seconds = max(self._longest_seconds, seconds)
        self._idle.append(place)
        self.finished += 1


def _hash(observations: Arrays, row: int) -> int:
    return zlib.crc32(b"".join(field[row].tobytes() for field in observations.values()))
