"""Pools hold copies of an environment whose episodes start and end at their own times."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ..core.config.settings import EnvConfig
from ..core.protocols import EnvBatch
from ..core.types import Array, Arrays, EnvStep, concatenate, map_arrays, select
from .factory import make_envs
from .gym_batch import GymBatch
from .processes import ProcessBatch

MakeEnvs = Callable[[int], EnvBatch]


class EnvPool(ABC):
    """Knows each copy by its place. It makes none until it is asked to grow."""

    resets_together = False
    """If true, `reset` ends every episode in play."""

    @abstractmethod
    def grow_to(self, count: int) -> int:
        """Give the number of places that there then are."""

    @abstractmethod
    def reset(self, places: list[int], seeds: Array) -> Arrays | None:
        """Give the first observations, or None if they will come as skipped steps."""

    @abstractmethod
    def step(self, places: list[int], actions: Array) -> tuple[list[int], EnvStep | None]:
        """Give the places whose steps have ended, which may be others, and those steps."""

    @abstractmethod
    def close(self) -> None: ...


def make_pool(
    config: EnvConfig, make: MakeEnvs | None = None, threads: int = 1, own_pace: bool = False
) -> EnvPool:
    make = make or partial(make_envs, config)
    if config.processes:
        return ProcessPool(make, own_pace)
    return VectorPool(make) if config.vectorized else InProcessPool(make, threads)


class InProcessPool(EnvPool):
    """Makes a batch of one for each place. More `threads` are for work outside Python's lock."""

    def __init__(self, make: MakeEnvs, threads: int = 1) -> None:
        self._make, self._threads = make, ThreadPoolExecutor(threads, "episodes")
        self._map = self._threads.map if threads > 1 else map
        self._envs: list[EnvBatch] = []

    def grow_to(self, count: int) -> int:
        while len(self._envs) < count:
            self._envs.append(self._make(1))
        return len(self._envs)

    def reset(self, places: list[int], seeds: Array) -> Arrays:
        pairs = zip(places, seeds[:, None], strict=True)
        return concatenate([self._envs[place].reset(seed) for place, seed in pairs])

    def step(self, places: list[int], actions: Array) -> tuple[list[int], EnvStep]:
        envs = [self._envs[place] for place in places]
        # For a small environment, making a batch of the results takes longer than the step.
        if gyms := [env for env in envs if isinstance(env, GymBatch)]:
            return places, gyms[0].step_these([gym.envs[0] for gym in gyms], actions)
        steps = self._map(lambda env, action: env.step(action), envs, actions[:, None])
        return places, concatenate(list(steps))

    def close(self) -> None:
        self._threads.shutdown()
        for env in self._envs:
            env.close()


class ProcessPool(EnvPool):
    """With `own_pace`, no copy waits for another. Without, the clock has no say in the order."""

    def __init__(self, make: MakeEnvs, own_pace: bool) -> None:
        self._make, self._own_pace = make, own_pace
        self._batch: ProcessBatch | None = None

    def grow_to(self, count: int) -> int:
        batch = self._batch or self._make(count)
        assert isinstance(batch, ProcessBatch)
        self._batch = batch
        batch.grow_to(count)
        return len(batch.copies)

    def reset(self, places: list[int], seeds: Array) -> Arrays | None:
        assert self._batch
        if not self._own_pace:
            return self._batch.reset(seeds, places)
        self._batch.send("reset", seeds, places)
        return None

    def step(self, places: list[int], actions: Array) -> tuple[list[int], EnvStep | None]:
        assert self._batch
        if not self._own_pace:
            return places, self._batch.step(actions, places)
        self._batch.send("step", actions, places)
        answers = self._batch.answers()
        return list(answers), concatenate(list(answers.values())) if answers else None

    def close(self) -> None:
        if self._batch:
            self._batch.close()


class VectorPool(EnvPool):
    """Plays in rounds, since not every `VectorEnv` can reset or step only some of its copies."""

    resets_together = True

    def __init__(self, make: MakeEnvs) -> None:
        self._make, self._size = make, 0

    def grow_to(self, count: int) -> int:
        if count > self._size:
            self.close()
            self._batch, self._size = self._make(count), count
        return self._size

    def reset(self, places: list[int], seeds: Array) -> Arrays:
        self._observation = self._batch.reset(np.resize(seeds, self._size))
        return select(self._observation, np.array(places))

    def step(self, places: list[int], actions: Array) -> tuple[list[int], EnvStep]:
        all_actions = self._batch.spec.idle_actions(self._observation)
        all_actions[places] = actions
        step = self._batch.step(all_actions)
        self._observation = step.observation
        return places, map_arrays(lambda column: column[places], step)

    def close(self) -> None:
        if self._size:
            self._size = 0
            self._batch.close()
