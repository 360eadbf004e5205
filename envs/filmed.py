"""One Atari game that also shows itself as a person would see it."""

import numpy as np

from ..core.config import EnvConfig
from ..core.types import Array, Arrays, EnvStep
from .atari import AtariBatch, open_games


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
