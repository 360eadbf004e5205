"""Any Gymnasium environment, several at a time."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from ..core.activity import Activity
from ..core.config import EnvConfig
from ..core.errors import NotFiniteError
from ..core.types import Array, Arrays, EnvStep
from .making import Env, make_env
from .muffling import Muffling
from .spaces import MASK_KEY, SpaceAdapter


class GymBatch:
    def __init__(self, config: EnvConfig, count: int) -> None:
        self._id, self.envs = config.id, list[Env]()
        with Muffling(), ExitStack() as closing:  # one that fails to close spares no other
            for _ in range(count):
                self.envs.append(make_env(config))
                closing.callback(_close, self.envs[-1])
            first = self.envs[0]
            self.spaces = SpaceAdapter(first.observation_space, first.action_space, config)
            self._closing = closing.pop_all()
        self.spec = self.spaces.spec
        self.has_shown_a_mask = self.spaces.mask_is_observed

    def reset(self, seeds: Array) -> Arrays:
        with Muffling():
            pairs = zip(self.envs, seeds.tolist(), strict=True)
            return self._observations([self._reset(env, seed) for env, seed in pairs])

    def step(self, actions: Array) -> EnvStep:
        return self.step_these(self.envs, actions)

    def step_these(self, envs: list[Env], actions: Array) -> EnvStep:
        """They may be those of other batches with the same config."""
        with Muffling():
            pairs = zip(envs, self.spaces.actions.of(actions), strict=True)
            results = [self._step(env, action) for env, action in pairs]
        reached_rows, upcoming_rows, rewards, terminations, truncations = zip(*results, strict=True)
        reached, any_ended = self._observations(reached_rows), any(terminations + truncations)
        return EnvStep(
            reached=reached,
            observation=self._observations(upcoming_rows) if any_ended else reached,
            reward=self._finite(np.array(rewards), "a reward"),
            terminated=np.array(terminations),
            truncated=np.array(truncations),
            life_lost=np.zeros(len(results), bool),
        )

    def close(self) -> None:
        with Muffling():
            self._closing.close()

    def _step(self, env: Env, action: Any) -> tuple[list[Array], list[Array], float, bool, bool]:
        with Activity("an environment's step"):
            result = env.step(action)
        if len(result) != 5:
            raise TypeError("step should return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = result
        reached = self._row(observation, info)
        upcoming = self._reset(env) if terminated or truncated else reached
        paid = reward.item() if isinstance(reward, np.ndarray) else reward
        return reached, upcoming, float(paid), bool(terminated), bool(truncated)

    def _reset(self, env: Env, seed: int | None = None) -> list[Array]:
        with Activity("an environment's reset"):
            result = env.reset(seed=seed)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("reset should return (observation, info)")
        return self._row(*result)

    def _row(self, observation: Any, info: Any) -> list[Array]:
        if info and MASK_KEY in info:
            self.has_shown_a_mask = True
        return self.spaces.row(observation, info or {})

    def _observations(self, rows: Any) -> Arrays:
        batch = self.spaces.batch(rows)
        for values in batch.values():
            if values.dtype == np.float32:
                self._finite(values, "an observation")
        return batch

    def _finite(self, values: Array, what: str) -> Array:
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{self._id} returned {what} that is NaN or infinite")
        return values


def _close(env: Env) -> None:
    with Activity("an environment's close"):
        env.close()
