"""How each family of algorithms turns a snapshot into actions."""

from functools import cached_property

import numpy as np
import torch

from ..core.algorithms import DEEP_Q, TABULAR
from ..core.config import Config, NetworkConfig, TableConfig
from ..core.networks import Network
from ..core.tables import StateIndex
from ..core.types import MASK, Array, Arrays, EnvSpec, Snapshot


def make_policy(config: Config, spec: EnvSpec, training: bool) -> "OwnPolicy":
    if config.family is DEEP_Q:
        return QPolicy(spec, config.network)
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

    def __init__(self, spec: EnvSpec, config: NetworkConfig) -> None:
        self._spec, self._config = spec, config
        self._online = _frozen_network(spec, config)
        self._target_weights: Arrays | None = None  # loaded on first use: evaluation has none

    def load(self, snapshot: Snapshot) -> None:
        self._online.load(snapshot.online)
        self._target_weights = snapshot.target

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return epsilon_greedy(self.preferences(observation), epsilon, rng)

    def preferences(self, observation: Arrays) -> Array:
        return _outputs(self._online, observation)

    def value(self, observation: Arrays) -> Array:
        if self._target_weights is not None:
            self._target.load(self._target_weights)
            self._target_weights = None
        return np.asarray(_outputs(self._target, observation).max(1))

    @cached_property
    def _target(self) -> Network:
        return _frozen_network(self._spec, self._config)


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
        self._network, self._sample = _frozen_network(spec, config), sample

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
        return _outputs(self._network, observation)


OwnPolicy = QPolicy | TablePolicy | SoftmaxPolicy


def _frozen_network(spec: EnvSpec, config: NetworkConfig) -> Network:
    return Network(spec, config, torch.device("cpu")).frozen()


@torch.inference_mode()
def _outputs(network: Network, observation: Arrays) -> Array:
    inputs = network.inputs({name: torch.from_numpy(array) for name, array in observation.items()})
    return _masked(np.asarray(network(inputs)), observation)


def _masked(preferences: Array, observation: Arrays) -> Array:
    return np.where(observation[MASK], preferences, -np.inf) if MASK in observation else preferences
