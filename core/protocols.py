"""Where the parts meet. A part knows these, and never the part or the wiring behind them."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from .types import Array, Arrays, EnvSpec, EnvStep, Sample, Snapshot


class EnvBatch(Protocol):
    """Environments that step together, and reset in the step that ends an episode."""

    spec: EnvSpec

    def reset(self, seeds: Array) -> Arrays: ...

    def step(self, actions: Array) -> EnvStep: ...

    def close(self) -> None: ...


class Policy(Protocol):
    def load(self, snapshot: Snapshot) -> None: ...

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """An action for each row, and the value that the policy expects of it (NaN if none)."""


@runtime_checkable
class ValuePolicy(Policy, Protocol):
    def value(self, observation: Arrays) -> Array:
        """The value of each row, to bootstrap first priorities from."""


class ExperienceSink(Protocol):
    @property
    def progress(self) -> float:
        """How far the run's schedules have come, from 0 to 1."""

    def offer(self, experience: Any, /) -> bool:
        """Take a `Chunk` for the replay or a `Parcel` for the queue. False is "not yet"."""


class BatchSource(Protocol):
    @property
    def halted(self) -> bool:
        """No more batches will come, and every priority has been delivered."""

    def take(self, patient: bool = True) -> Sample | None:
        """The next few batches, or None for "not yet". If `patient`, it may wait a moment."""

    def update_priorities(self, ids: Array, priorities: Array) -> None: ...


class WeightSink(Protocol):
    def publish(self, snapshot: Snapshot) -> None: ...


class WeightSource(Protocol):
    def newest(self) -> Snapshot: ...
