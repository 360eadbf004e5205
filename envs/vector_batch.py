"""Steps the copies of a target that makes a Gymnasium `VectorEnv`."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from ..core.config.settings import EnvConfig
from ..core.errors import RefusedError
from ..core.seeds import seed_globals
from ..core.types import Array, Arrays, EnvCall, EnvStep, concatenate, map_arrays, select
from ..core.watchdog import Watchdog
from .gym_batch import GymBatch, OutputLimit
from .vector_view import Shown, VectorView


class _OneVector(GymBatch):
    """Steps all the copies of one `VectorEnv`, however many its maker gave it."""

    def __init__(self, config: EnvConfig, wanted: int) -> None:
        super().__init__(config, 1, wanted)
        if not isinstance(view := self.envs[0], VectorView):
            self.close()
            raise RefusedError(f"env.vectorized is set, and {config.id} makes no VectorEnv")
        self._view, self.size = view, view.size

    def reset(self, seeds: Array) -> Arrays:
        seed_globals(int(seeds[0]))
        with OutputLimit(), Watchdog("an environment's reset"):
            return self._observations(self._rows(self._view.reset_all(int(seeds[0]))))

    def step(self, actions: Array) -> EnvStep:
        with OutputLimit(), Watchdog("an environment's step"):
            step = self._view.step_all(self.spaces.actions.decode(actions))
        reached, skipped = self._rows(step.reached), step.skipped
        upcoming = reached if step.upcoming is step.reached else self._rows(step.upcoming)
        columns = step.reward * ~skipped, step.terminated & ~skipped, step.truncated | skipped
        batched = self._batched(list(zip(reached, upcoming, *columns, step.infos, strict=True)))
        return replace(batched, skipped=skipped)

    def _rows(self, shown: list[Shown]) -> list[list[Array]]:
        return [self._row(*each) for each in shown]


class VectorBatch:
    """Shows `count` copies, from as many vectors as that takes. Any left over play unseen."""

    def __init__(self, config: EnvConfig, count: int) -> None:
        self._count, self._vectors = count, list[_OneVector]()
        with ExitStack() as closing:
            while (missing := count - sum(vector.size for vector in self._vectors)) > 0:
                self._vectors.append(vector := _OneVector(config, missing))
                closing.callback(vector.close)
            self._closing = closing.pop_all()
        self.spec = vector.spec
        self._splits = np.cumsum([vector.size for vector in self._vectors])[:-1]

    def reset(self, seeds: Array) -> Arrays:
        pairs = zip(self._vectors, np.split(seeds, self._splits), strict=True)
        self._observation = concatenate([vector.reset(own) for vector, own in pairs])
        return select(self._observation, slice(self._count))

    def step(self, actions: Array) -> EnvStep:
        spare = self.spec.idle_actions(select(self._observation, slice(self._count, None)))
        shares = np.split(np.concatenate([actions, spare]), self._splits)
        step = concatenate([v.step(own) for v, own in zip(self._vectors, shares, strict=True)])
        self._observation = step.observation
        return map_arrays(lambda column: column[: self._count], step)

    def call(self, call: EnvCall) -> None:
        for vector in self._vectors:
            vector.call(call)

    def close(self) -> None:
        self._closing.close()
