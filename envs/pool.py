"""Environments that start and stop at their own times, and step together in between."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ..core.protocols import EnvBatch
from ..core.types import Array, Arrays, EnvStep
from .gym_batch import GymBatch


class EnvPool:
    def __init__(self, make_env: Callable[[], EnvBatch], threads: int = 1) -> None:
        """`make_env` gives a batch of one. More `threads` are for work outside Python's lock."""
        self._make_env, self._threads = make_env, ThreadPoolExecutor(threads, "episodes")
        self._map = self._threads.map if threads > 1 else map
        self._envs: list[EnvBatch] = []

    def grow_to(self, count: int) -> range:
        """Gives the places of all the environments."""
        while len(self._envs) < count:
            self._envs.append(self._make_env())
        return range(len(self._envs))

    def reset(self, place: int, seed: Array) -> Arrays:
        return self._envs[place].reset(seed)

    def step(self, places: list[int], actions: Array) -> EnvStep:
        envs = [self._envs[place] for place in places]
        # For a small environment, making a batch of the results takes longer than the step.
        if gyms := [env for env in envs if isinstance(env, GymBatch)]:
            return gyms[0].step_these([gym.envs[0] for gym in gyms], actions)
        return EnvStep.joined(list(self._map(lambda env, a: env.step(a), envs, actions[:, None])))

    def close(self) -> None:
        self._threads.shutdown()
        for env in self._envs:
            env.close()
