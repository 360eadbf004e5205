"""Any Gymnasium environment, several at a time."""

from typing import Any

import gymnasium
import numpy as np

from ..core.activity import Activity
from ..core.config import EnvConfig
from ..core.errors import NotFiniteError
from ..core.imports import file_of, module_of
from ..core.types import Array, Arrays, EnvStep
from .spaces import SpaceAdapter


class GymBatch:
    def __init__(self, config: EnvConfig, count: int) -> None:
        self._id = config.id
        self._envs = [_make(config) for _ in range(count)]
        self._spaces = SpaceAdapter(self._envs[0].observation_space, self._envs[0].action_space)
        self.spec = self._spaces.spec
        self.can_render = "rgb_array" in self._envs[0].metadata.get("render_modes", ())

    def reset(self, seeds: Array) -> Arrays:
        starts = [self._reset(env, int(seed)) for env, seed in zip(self._envs, seeds, strict=True)]
        return self._observations(starts)

    def step(self, actions: Array) -> EnvStep:
        results = []
        for env, action in zip(self._envs, self._spaces.actions(actions), strict=True):
            with Activity("an environment's step"):
                observation, reward, terminated, truncated, _ = env.step(action)
            reached = self._spaces.row(observation)
            upcoming = self._reset(env) if terminated or truncated else reached
            results.append((reached, upcoming, float(reward), terminated, truncated))
        reached_rows, upcoming_rows, rewards, terminations, truncations = zip(*results, strict=True)
        return EnvStep(
            reached=self._observations(list(reached_rows)),
            observation=self._observations(list(upcoming_rows)),
            reward=self._finite(np.array(rewards), "a reward"),
            terminated=np.array(terminations, bool),
            truncated=np.array(truncations, bool),
            life_lost=np.zeros(len(results), bool),
        )

    def close(self) -> None:
        for env in self._envs:
            with Activity("an environment's close"):
                env.close()

    def _reset(self, env: gymnasium.Env[Any, Any], seed: int | None = None) -> Any:
        with Activity("an environment's reset"):
            return self._spaces.row(env.reset(seed=seed)[0])

    def _observations(self, rows: list[Any]) -> Arrays:
        batch = self._spaces.batch(rows)
        return {name: self._finite(values, "an observation") for name, values in batch.items()}

    def _finite(self, values: Array, what: str) -> Array:
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{self._id} returned {what} that is NaN or infinite")
        return values


def _make(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    with Activity("making an environment"):
        if file_of(config.id):
            factory = getattr(module_of(config.id), config.id.rpartition(":")[2])
            env: gymnasium.Env[Any, Any] = factory(**config.kwargs)
            return env
        return gymnasium.make(config.id, **config.kwargs)
