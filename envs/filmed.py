"""One environment that also shows itself as a person would see it."""

import os
from typing import Any

import gymnasium
import numpy as np

from ..core.config import EnvConfig
from ..core.types import Array, Arrays, EnvStep
from .atari import AtariBatch, open_games
from .gym_batch import GymBatch


class FilmedAtari(AtariBatch):
    """The native environment cannot render, so a twin in full colour plays the same game."""

    steps_per_second = 15.0

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, 1)
        self._twin = open_games(config, 1, 1, grayscale=False, img_height=210, img_width=160)

    def reset(self, seeds: Array) -> Arrays:
        self._screens: Array = self._twin.reset(seed=seeds)[0]
        return super().reset(seeds)

    def step(self, actions: Array) -> EnvStep:
        screens, _, terminated, truncated, info = self._twin.step(actions)
        self._screens = info["final_obs"] if terminated[0] or truncated[0] else screens
        return super().step(actions)

    def picture(self) -> Array:
        """After the last step of a game, its last screen."""
        return np.asarray(self._screens[0, -1])

    def close(self) -> None:
        self._twin.close()
        super().close()


class FilmedGym(GymBatch):
    def __init__(self, config: EnvConfig) -> None:
        for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):  # pygame would look for both
            os.environ.setdefault(driver, "dummy")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        super().__init__(config, 1)
        self._camera = self.envs[0] = _Camera(self.envs[0])
        self.steps_per_second = float(self._camera.metadata.get("render_fps") or 30)

    def reset(self, seeds: Array) -> Arrays:
        observation = super().reset(seeds)
        self._camera.shoot()
        return observation

    def picture(self) -> Array:
        """After the last step of an episode, its last moment."""
        return self._camera.picture


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders after each step, before the batch resets an episode that has ended."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.shoot()
        return result

    def shoot(self) -> None:
        self.picture: Array = np.array(self.env.render(), np.uint8)
