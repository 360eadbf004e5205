"""How each family of algorithms turns a snapshot into actions."""

from functools import cached_property, partial

import numpy as np
import torch

from ..core.algorithms import DEEP_Q, TABULAR
from ..core.config import Config, NetworkConfig, TableConfig
from ..core.tables import StateIndex
from ..core.types import MASK, Array, Arrays, EnvSpec, Snapshot
from .inference import CPU, Inference


def make_policy(
    config: Config, spec: EnvSpec, training: bool, device: torch.device = CPU
) -> "OwnPolicy":
    if config.family is DEEP_Q:
        return QPolicy(spec, config.network, device)
    if config.family is TABULAR:
        return TablePolicy(spec, config.table, break_ties=training)
    return SoftmaxPolicy(spec, config.network, sample=training)


def epsilon_greedy(
    preferences: Array, epsilon: Array | float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """An action for each row, and its preference: [batch, actions], -inf where forbidden."""
    count, allowed = len(preferences), preferences != -np.inf
    explores = rng.random(count) < epsilon
    if allowed.all():
        random = rng.integers(preferences.shape[1], size=count)
    else:
        random = (allowed * (1 + rng.random(allowed.shape))).argmax(1)
    actions = np.where(explores, random, preferences.argmax(1))
    return actions, preferences[np.arange(count), actions]


class QPolicy:
    """Acts with the online weights, and values states with the target weights."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device = CPU) -> None:
        self._make_network = partial(Inference, spec, config, device)
        self._online = self._make_network()

    def load(self, snapshot: Snapshot) -> None:
        self._online.load(snapshot.online)
        self._target_weights = snapshot.target  # loaded on first use: evaluation has none

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return epsilon_greedy(self.preferences(observation), epsilon, rng)

    def preferences(self, observation: Arrays) -> Array:
        return _masked(self._online(observation), observation)

    def value(self, observation: Arrays) -> Array:
        self._target.load(self._target_weights)
        return np.asarray(_masked(self._target(observation), observation).max(1))

    @cached_property
    def _target(self) -> Inference:
        return self._make_network()


class TablePolicy:
    def __init__(self, spec: EnvSpec, config: TableConfig, break_ties: bool) -> None:
        self._index, self._break_ties = StateIndex(spec, config), break_ties

    def load(self, snapshot: Snapshot) -> None:
        self._table = snapshot.online["table"]

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        q = self.preferences(observation)
        if self._break_ties:  # or every state not yet seen would get the first action
            q = q + 1e-9 * rng.random(q.shape)
        return epsilon_greedy(q, epsilon, rng)

    def preferences(self, observation: Arrays) -> Array:
        return _masked(self._table[self._index.rows(observation)], observation)


class SoftmaxPolicy:
    """Samples its actions in training, and is scored on its likeliest ones. It has no values."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, sample: bool) -> None:
        self._network, self._sample = Inference(spec, config), sample

    def load(self, snapshot: Snapshot) -> None:
        self._network.load(snapshot.online)

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        logits = self.preferences(observation)
        if self._sample:  # the Gumbel-max trick. Epsilon would make the actions off-policy.
            actions = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        else:
            actions, _ = epsilon_greedy(logits, epsilon, rng)
        return actions, np.full(len(actions), np.nan)

    def preferences(self, observation: Arrays) -> Array:
        return _masked(self._network(observation), observation)


OwnPolicy = QPolicy | TablePolicy | SoftmaxPolicy


def _masked(preferences: Array, observation: Arrays) -> Array:
    return np.where(observation[MASK], preferences, -np.inf) if MASK in observation else preferences
