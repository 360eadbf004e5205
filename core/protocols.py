"""Defines the interfaces between the parts, so that no part knows another, or the backend."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from .metrics import Metrics
from .specs import EnvSpec
from .types import Array, Arrays, EnvCall, EnvStep, Sample, Snapshot


class EnvBatch(Protocol):
    """Steps several environments together, and resets each in the step that ends its episode."""

    spec: EnvSpec

    def reset(self, seeds: Array) -> Arrays: ...

    def step(self, actions: Array) -> EnvStep: ...

    def call(self, call: EnvCall) -> None:
        """Have every copy run a method before its next step, and any replacement too."""

    def close(self) -> None: ...


class Policy(ABC):
    """Turns observations into actions with a snapshot's weights, and does its own exploring."""

    @abstractmethod
    def load(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        """Give an action for each row, any extras for the adder, and the next state."""

    @abstractmethod
    def preferences(self, observation: Arrays) -> Array:
        """Give Q-values or logits, with -inf for a forbidden action: [batch, actions]."""

    def initial_state(self, count: int) -> Arrays:
        """Give the recurrent state that `count` new episodes start with, if there is any."""
        return {}

    def observe(self, state: Arrays, reward: Array) -> Arrays:
        """Give the state that `act` gave, with whatever it keeps of the reward that followed."""
        return state

    def set_progress(self, progress: float, metrics: Metrics) -> None:  # noqa: B027
        """Move the schedules to `progress`, from 0 to 1, and add any metrics to report."""

    def set_rank(self, rank: int, actors: int) -> None:  # noqa: B027
        """Take note that the run now has this many actors, and that this one is number `rank`."""

    def set_rows(self, places: list[int]) -> None:  # noqa: B027
        """Take note that the next `act` is for only these of the actor's environments."""


class ExperienceSink(Protocol):
    """Takes a rollout's experience, for the replay or the queue."""

    @property
    def progress(self) -> float:
        """Say how far the run's schedules have come, from 0 to 1."""

    def add(self, experience: Any, /) -> bool:
        """Take a `Chunk` or a `Trajectory`. False means that it must be added again later."""


class BatchSource(Protocol):
    """Gives the learner batches, from the replay or the queue."""

    @property
    def halted(self) -> bool:
        """Say whether no more batches will come, and every priority has been delivered."""

    def sample(self, wait: bool = True) -> Sample | None:
        """Give the next few batches, or None if there are none yet. It may `wait` a moment."""

    def update_priorities(self, ids: Array, priorities: Array) -> None: ...


class WeightSink(Protocol):
    """Takes the learner's snapshots."""

    def publish(self, snapshot: Snapshot) -> None: ...


class WeightSource(Protocol):
    """Gives a rollout the learner's snapshots."""

    def newest(self, wait: bool = False) -> Snapshot:
        """Give the newest snapshot. With `wait`, wait a moment for one newer than the last."""
