"""Any Gymnasium environment, several at a time."""

import gymnasium
import numpy as np

from ..core.config import EnvConfig
from ..core.errors import NotFiniteError
from ..core.types import Array, Arrays, EnvStep
from .spaces import SpaceAdapter


class GymBatch:
    def __init__(self, config: EnvConfig, count: int) -> None:
        self._id = config.id
        self._envs = [gymnasium.make(config.id, **config.kwargs) for _ in range(count)]
        self._spaces = SpaceAdapter(self._envs[0].observation_space, self._envs[0].action_space)
        self.spec = self._spaces.spec
        self.can_render = "rgb_array" in self._envs[0].metadata.get("render_modes", ())

    def reset(self, seeds: Array) -> Arrays:
        starts = [
            self._spaces.row(env.reset(seed=int(seed))[0])
            for env, seed in zip(self._envs, seeds, strict=True)
        ]
        return self._spaces.batch(starts)

    def step(self, actions: Array) -> EnvStep:
        results = []
        for env, action in zip(self._envs, self._spaces.actions(actions), strict=True):
            observation, reward, terminated, truncated, _ = env.step(action)
            reached = self._spaces.row(observation)
            upcoming = self._spaces.row(env.reset()[0]) if terminated or truncated else reached
            results.append((reached, upcoming, float(reward), terminated, truncated))
        reached_rows, upcoming_rows, rewards, terminations, truncations = zip(*results, strict=True)
        step = EnvStep(
            reached=self._spaces.batch(list(reached_rows)),
            observation=self._spaces.batch(list(upcoming_rows)),
            reward=np.array(rewards),
            terminated=np.array(terminations, bool),
            truncated=np.array(truncations, bool),
            life_lost=np.zeros(len(results), bool),
        )
        for name, values in {"reward": step.reward, **step.reached}.items():
            if not np.isfinite(values).all():
                raise NotFiniteError(f"{self._id} returned a {name} that is NaN or infinite")
        return step

    def close(self) -> None:
        for env in self._envs:
            env.close()
