"""Epsilon-greedy play on a Q-network."""

from functools import cached_property

import numpy as np
import torch

from ..core.config import NetworkConfig
from ..core.networks import QNetwork
from ..core.types import Array, Arrays, EnvSpec, Snapshot


class QPolicy:
    """Acts with the online weights, and values states with the target weights."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig) -> None:
        self._spec, self._config = spec, config
        self._online = self._network()
        self._target_weights: Arrays | None = None  # loaded on first use: evaluation has none

    def load(self, snapshot: Snapshot) -> None:
        self._online.load(snapshot.online)
        self._target_weights = snapshot.target

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        q = _q_values(self._online, observation)
        count, choices = q.shape
        explores = rng.random(count) < epsilon
        actions = np.where(explores, rng.integers(choices, size=count), q.argmax(1))
        return actions, q[np.arange(count), actions]

    def value(self, observation: Arrays) -> Array:
        if self._target_weights is not None:
            self._target.load(self._target_weights)
            self._target_weights = None
        return np.asarray(_q_values(self._target, observation).max(1))

    @cached_property
    def _target(self) -> QNetwork:
        return self._network()

    def _network(self) -> QNetwork:
        return QNetwork(self._spec, self._config, torch.device("cpu")).frozen()


@torch.inference_mode()
def _q_values(network: QNetwork, observation: Arrays) -> Array:
    inputs = network.inputs({name: torch.from_numpy(array) for name, array in observation.items()})
    return np.asarray(network(inputs))
