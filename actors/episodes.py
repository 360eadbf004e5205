"""Plays whole episodes, several at once."""

import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from ..core.protocols import EnvBatch, Policy
from ..core.types import Array, Arrays, EnvStep, concatenate, select
from ..envs.gym_batch import GymBatch
from ..envs.processes import ProcessBatch


class EnvPool:
    """Holds environments that start and stop at their own times, and step together between."""

    def __init__(self, make_env: Callable[[], EnvBatch], threads: int = 1) -> None:
        """`make_env` gives a batch of one. More `threads` are for work outside Python's lock."""
        self._make_env, self._threads = make_env, ThreadPoolExecutor(threads, "episodes")
        self._map = self._threads.map if threads > 1 else map
        self._envs: list[EnvBatch] = []
        self._processes: ProcessBatch | None = None  # one such batch holds all the copies

    def grow_to(self, count: int) -> range:
        """Give the places of all the environments."""
        while len(self._envs) < count and not self._processes:
            self._envs.append(self._make_env())
            if isinstance(self._envs[0], ProcessBatch):
                self._processes = self._envs[0]
        if self._processes:
            self._processes.grow_to(count)
        return range(len(self._processes.copies if self._processes else self._envs))

    def reset(self, places: list[int], seeds: Array) -> Arrays:
        if self._processes:
            return self._processes.reset(seeds, places)
        pairs = zip(places, seeds[:, None], strict=True)
        return concatenate([self._envs[place].reset(seed) for place, seed in pairs])

    def step(self, places: list[int], actions: Array) -> EnvStep:
        if self._processes:
            return self._processes.step(actions, places)
        envs = [self._envs[place] for place in places]
        # For a small environment, making a batch of the results takes longer than the step.
        if gyms := [env for env in envs if isinstance(env, GymBatch)]:
            return gyms[0].step_these([gym.envs[0] for gym in gyms], actions)
        return concatenate(list(self._map(lambda env, a: env.step(a), envs, actions[:, None])))

    def close(self) -> None:
        self._threads.shutdown()
        for env in self._envs:
            env.close()


@dataclass
class Episode:
    """Records one episode while it is played."""

    place: int
    """The place of its environment in the pool."""
    start: Arrays
    reward: float = 0.0
    length: int = 0
    over: bool = False
    capped: bool = False
    trace: int = 0
    """A hash of its actions, its rewards, and its first and last observations."""
    steps: list[tuple[Array, Arrays, EnvStep]] = field(default_factory=list)
    """Each action, its extras and what came of it, if the player records."""


class EpisodePlayer:
    """Each episode has an environment and a seed to itself, and is played to its end or the cap.

    Taking the first episodes to finish in a batch would favour short ones.
    """

    def __init__(
        self,
        make_env: Callable[[], EnvBatch],
        cap: int,
        record: bool = False,
        threads: int = 1,
        at_once: int = 16,
    ) -> None:
        self._envs = EnvPool(make_env, threads)
        self._cap, self._record, self._at_once = cap, record, at_once

    def play(
        self, policy: Policy, seeds: Array, rng: np.random.Generator
    ) -> Iterator[list[Episode]]:
        """Yields the episodes begun so far, after each step of those in play."""
        idle = list(self._envs.grow_to(min(len(seeds), self._at_once)))
        episodes: list[Episode] = []
        playing: list[Episode] = []
        observations: list[Arrays] = []  # together, a row for each episode in play
        states: list[Arrays] = []
        while playing or len(episodes) < len(seeds):
            if len(starting := seeds[len(episodes) :][: len(idle)]):
                places = [idle.pop() for _ in starting]
                observations.append(starts := self._envs.reset(places, starting))
                states.append(policy.initial_state(len(places)))
                for row, place in enumerate(places):
                    start = select(starts, slice(row, row + 1))
                    episodes.append(Episode(place, start, trace=_hash(start, 0)))
                playing += episodes[-len(places) :]
            actions, extras, state = policy.act(concatenate(observations), concatenate(states), rng)
            step = self._envs.step([episode.place for episode in playing], actions)
            self._count(playing, actions, extras, step)
            going_on = np.array([not episode.over for episode in playing])
            observations, states = [select(step.observation, going_on)], [select(state, going_on)]
            idle += [episode.place for episode in playing if episode.over]
            playing = [episode for episode in playing if not episode.over]
            yield episodes

    def close(self) -> None:
        self._envs.close()

    def _count(self, playing: list[Episode], actions: Array, extras: Arrays, step: EnvStep) -> None:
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
                own = slice(row, row + 1)
                episode.steps.append((actions[own], select(extras, own), step.row(row)))


def _hash(observations: Arrays, row: int) -> int:
    return zlib.crc32(b"".join(field[row].tobytes() for field in observations.values()))
