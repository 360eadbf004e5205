"""The two ways to play for training: a fixed number of steps, or whole episodes."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..core.config import Config
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, Policy
from ..core.seeds import Purpose, env_seeds
from ..core.types import Array, Arrays, EnvStep
from .episodes import EpisodePlayer
from .exploration import Exploration


class Packer(Protocol):
    def begin(self, observation: Arrays) -> None:
        """New episodes start from here."""

    def add(self, action: Array, value: Array, step: EnvStep) -> None:
        """`value` is what the policy expected of `action`."""


class StepCollector:
    """Episodes run on from one chunk to the next."""

    def __init__(self, config: Config, index: int, envs: EnvBatch, packer: Packer) -> None:
        count = config.envs_per_actor
        self._envs, self._packer, self._rounds = envs, packer, config.rounds_per_chunk
        self._exploration = Exploration(config.exploration, index, config.actor_count, count)
        self._explores = config.family.reads("exploration.base")
        self._observation: Arrays | None = None
        self._returns, self._lengths = np.zeros(count), np.zeros(count, int)

    def collect(
        self, policy: Policy, progress: float, rng: np.random.Generator, tally: Tally
    ) -> None:
        if self._observation is None:
            seeds = env_seeds(rng, Purpose.TRAINING, len(self._returns))
            self._observation = self._envs.reset(seeds)
            self._packer.begin(self._observation)
        epsilons = self._exploration.epsilons(progress)
        if self._explores:
            tally.add("actors/epsilon", epsilons.sum(), len(epsilons))
        for _ in range(self._rounds):
            actions, values = policy.act(self._observation, epsilons, rng)
            step = self._envs.step(actions)
            self._packer.add(actions, values, step)
            self._observation = step.observation
            self._returns += step.reward
            self._lengths += 1
            if (ended := step.ended).any():
                tally.add_episodes(self._returns[ended], self._lengths[ended])
                self._returns[ended], self._lengths[ended] = 0, 0

    def close(self) -> None:
        self._envs.close()


class EpisodeCollector:
    """One episode for each environment, packed end to end."""

    def __init__(self, config: Config, make_env: Callable[[], EnvBatch], packer: Packer) -> None:
        self._count, self._packer = config.envs_per_actor, packer
        self._player = EpisodePlayer(make_env, 0.0, config.eval.max_episode_steps, record=True)

    def collect(
        self, policy: Policy, progress: float, rng: np.random.Generator, tally: Tally
    ) -> None:
        seeds = env_seeds(rng, Purpose.TRAINING, self._count)
        episodes = deque(self._player.play(policy, seeds, rng), maxlen=1).pop()
        for episode in episodes:
            self._packer.begin(episode.start)
            for action, step in episode.steps:
                self._packer.add(action, np.full(1, np.nan), step)
            tally.add_episodes([episode.reward], [episode.length])

    def close(self) -> None:
        self._player.close()
