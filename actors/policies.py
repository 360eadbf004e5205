"""How each family of algorithms turns a snapshot into actions."""

import numpy as np
import torch

from ..core.algorithms import DEEP_Q, TABULAR
from ..core.config import Config, NetworkConfig, TableConfig
from ..core.tables import StateIndex
from ..core.targets import bootstrap_value, masked, munchausen_bonus
from ..core.types import MASK, Array, Arrays, EnvSpec, Snapshot
from .inference import CPU, Inference


def make_policy(
    config: Config, spec: EnvSpec, training: bool, device: torch.device = CPU
) -> "OwnPolicy":
    if config.family is DEEP_Q:
        if training and config.replay.alpha:
            return PrioritizingQPolicy(spec, config, device)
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
    """Acts epsilon-greedily on the online network's Q-values."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device = CPU) -> None:
        self._online = Inference(spec, config, device)

    def load(self, snapshot: Snapshot) -> None:
        self._online.load(snapshot.online)

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return epsilon_greedy(self.preferences(observation), epsilon, rng)

    def preferences(self, observation: Arrays) -> Array:
        return without_forbidden(self._online(observation), observation)


class PrioritizingQPolicy(QPolicy):
    """A `ValuePolicy` that gives both sides of the learner's TD error, for first priorities."""

    def __init__(self, spec: EnvSpec, config: Config, device: torch.device = CPU) -> None:
        super().__init__(spec, config.network, device)
        self._target, self._learner = Inference(spec, config.network, device), config.learner

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        self._target.load(snapshot.target)

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Any Munchausen bonus is known by now, so it is taken off the action's value here."""
        q, learner = self.preferences(observation), self._learner
        actions, values = epsilon_greedy(q, epsilon, rng)
        if learner.munchausen:
            choices, taken = torch.from_numpy(q), torch.from_numpy(actions)
            bonus = munchausen_bonus(choices, taken, learner.target_temperature)
            values = values - learner.munchausen * bonus.numpy()
        return actions, values

    def value(self, observation: Arrays) -> Array:
        q = torch.from_numpy(self._target(observation))
        selector = torch.from_numpy(self._online(observation)) if self._learner.double else q
        allowed = torch.from_numpy(observation[MASK]) if MASK in observation else None
        temperature = self._learner.target_temperature
        return bootstrap_value(q, masked(selector, allowed), temperature).numpy()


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
        return without_forbidden(self._table[self._index.rows(observation)], observation)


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
        return without_forbidden(self._network(observation), observation)


OwnPolicy = QPolicy | TablePolicy | SoftmaxPolicy


def without_forbidden(preferences: Array, observation: Arrays) -> Array:
    return np.where(observation[MASK], preferences, -np.inf) if MASK in observation else preferences
