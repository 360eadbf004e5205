"""How often each environment takes a random action."""

import numpy as np

from ..core.config import ExplorationConfig
from ..core.types import Array


def epsilon_ladder(config: ExplorationConfig, count: int) -> Array:
    """Ape-X's epsilons (Horgan et al. 2018, section 4.1), with a rung for each environment."""
    return np.asarray(config.base ** (1 + config.spread * np.linspace(0, 1, count)))


class Exploration:
    """One actor's rungs. Actors take turns down the ladder, so each has bold and careful ones."""

    def __init__(self, config: ExplorationConfig, actor: int, actors: int, envs: int) -> None:
        self._rungs = epsilon_ladder(config, actors * envs)[actor::actors]
        self._start, self._decay_share = config.start, config.decay_share

    def epsilons(self, progress: float) -> Array:
        left = 1 - progress / self._decay_share if progress < self._decay_share else 0.0
        return np.asarray(self._rungs + left * (self._start - self._rungs))
