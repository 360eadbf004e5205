"""What the learner's loop asks of an agent."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from ..core.types import Arrays, Snapshot, State, Transitions

Batch = Transitions[Tensor]
"""Transitions on the learner's device."""


class Update(NamedTuple):
    """Holds an update's results, on the device, since reading a tensor makes the host wait."""

    metrics: dict[str, Tensor]
    """Each is charted as `learner/NAME`."""
    priorities: Tensor | None = None


class Trainer(ABC):
    """Holds an agent's networks and optimizer, and makes its updates."""

    updates = 0

    def calibrate(self, sample: Batch) -> None:  # noqa: B027
        """See a run's first sample, before anything is learnt."""

    def refresh(self, sample: Batch) -> None:  # noqa: B027
        """Bring up to date whatever `prepare` reads. Nothing else is running."""

    def prepare(self, sample: Batch) -> list[Any]:
        """Give the input of each update. It may run on another thread, beside earlier updates."""
        return [sample]

    @abstractmethod
    def update(self, batch: Any, learning_rate: float) -> Update:
        """Make one update, and add 1 to `updates`."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Copy the weights that the agent's policies load."""

    @abstractmethod
    def state(self) -> State:
        """Copy all that `restore` needs, but for the count of updates."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def start_from(self, policy: Arrays, state: State) -> None:
        """Begin a new run from another's best `policy`, and its trainer's last `state`."""
        self.restore(state)
