"""The ways to choose among discrete actions, from one preference for each."""

from typing import Protocol

import numpy as np
from pydantic import Field

from ..core.config.settings import Config, Count, Fraction, Real, Section
from ..core.metrics import Metrics
from ..core.protocols import Policy
from ..core.specs import MASK
from ..core.types import Array, Arrays, Snapshot


class Model(Protocol):
    """Gives a preference for each action: a network's `Inference` or a table does."""

    def load(self, weights: Arrays) -> None: ...

    def __call__(self, observation: Arrays) -> Array: ...


class ExplorationConfig(Section):
    """Describes the epsilon that each environment explores with."""

    start: Fraction = 1.0
    """Epsilon at the start."""
    base: Fraction = 0.4
    """Environment i of N settles at epsilon = base ^ (1 + spread * i / (N - 1))."""
    spread: Real = Field(default=7.0, ge=0)
    """How much less the last environment explores than the first: see `base`. 0 is alike."""
    decay_share: Fraction = 0.05
    """Share of the budget over which each epsilon moves from `start` to where it settles."""
    max_repeats: Count = 1
    """Every second environment holds a random action for n steps, by 1 / n^2, up to this many."""


def epsilon_ladder(config: ExplorationConfig, count: int) -> Array:
    """Give Ape-X's epsilons (Horgan et al. 2018, section 4.1), one for each environment."""
    return np.asarray(config.base ** (1 + config.spread * np.linspace(0, 1, count)))


def epsilon_greedy(preferences: Array, epsilon: Array | float, rng: np.random.Generator) -> Array:
    """Give an action for each row. `preferences` is [batch, actions], and -inf where forbidden."""
    count, allowed = len(preferences), preferences != -np.inf
    explores = rng.random(count) < epsilon
    if allowed.all():
        random = rng.integers(preferences.shape[1], size=count)
    else:
        random = (allowed * (1 + rng.random(allowed.shape))).argmax(1)
    return np.where(explores, random, preferences.argmax(1))


class GreedyPolicy(Policy):
    """Takes the allowed action that its model prefers, but for a share `epsilon` of random ones."""

    def __init__(self, model: Model, epsilon: float = 0.0) -> None:
        self._model = model
        self.epsilon: Array | float = epsilon

    def load(self, snapshot: Snapshot) -> None:
        self._model.load(snapshot.online)

    def preferences(self, observation: Arrays) -> Array:
        values = self._model(observation)
        return np.where(observation[MASK], values, -np.inf) if MASK in observation else values

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        action, extras = self.choose(self.preferences(observation), rng)
        return action, extras, state

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        """Give an action for each row, and any extras."""
        return epsilon_greedy(preferences, self.epsilon, rng), {}


class ExploringPolicy(GreedyPolicy):
    """Gives each of an actor's environments an epsilon from the ladder, after a start at another.

    Actors take turns down the ladder, so each has both bold and careful environments.
    """

    def __init__(
        self, model: Model, config: Config, exploration: ExplorationConfig, actor: int
    ) -> None:
        super().__init__(model)
        self._exploration, self._envs = exploration, config.actors.envs_per_actor
        self.progress = 0.0
        self._rows: slice | list[int] = slice(None)
        self._held, self._repeats = np.zeros((2, self._envs), np.int64)
        # Some tasks need dithering and others persistence, so the environments take turns.
        self._max_repeats = np.resize([1, exploration.max_repeats], self._envs)
        self.set_rank(actor, max(config.actor_count, actor + 1))

    def set_rank(self, rank: int, actors: int) -> None:
        self._final = epsilon_ladder(self._exploration, actors * self._envs)[rank::actors]

    def set_progress(self, progress: float, metrics: Metrics) -> None:
        self.progress = progress
        start, share = self._exploration.start, self._exploration.decay_share
        left = 1 - progress / share if progress < share else 0.0
        self.epsilon = self._epsilons = self._final + left * (start - self._final)
        metrics.add("actors/epsilon", self._epsilons.sum(), len(self._epsilons))

    def set_rows(self, places: list[int]) -> None:
        self.epsilon, self._rows = self._epsilons[places], places

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        """Repeating a random action reaches further than dithering does (Dabney et al. 2021)."""
        if self._exploration.max_repeats == 1:
            return super().choose(preferences, rng)
        held, left, count = self._held[self._rows], self._repeats[self._rows], len(preferences)
        goes_on = (left > 0) & (preferences[np.arange(count), held] != -np.inf)
        held = np.where(goes_on, held, epsilon_greedy(preferences, 1.0, rng))
        # Starting less often keeps the share of random actions at about epsilon.
        most = self._max_repeats[self._rows]
        mean_repeats, epsilon = np.log(most + 0.8) + 0.5, self.epsilon  # about 1 + ... + 1 / most
        starts = rng.random(count) < epsilon / (epsilon + (1 - epsilon) * mean_repeats)
        left = np.where(goes_on, left, starts * np.minimum(1 // (1 - rng.random(count)), most))
        self._held[self._rows], self._repeats[self._rows] = held, left - 1
        return np.where(left > 0, held, preferences.argmax(1)), {}


class SoftmaxPolicy(GreedyPolicy):
    """Samples its actions from its logits, by the Gumbel-max trick."""

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        return (preferences + rng.gumbel(size=preferences.shape)).argmax(1), {}
