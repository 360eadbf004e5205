"""What the update loop asks of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor

from ..core.types import Snapshot, State
from .device import Transitions


class Update(NamedTuple):
    """Left on the device: reading a tensor would make the host wait for it."""

    figures: dict[str, Tensor]
    priorities: Tensor | None = None


class Algorithm(ABC):
    """By default a sample is one batch, and needs no preparing."""

    updates = 0

    def use_a_second_core(self) -> None:  # noqa: B027
        """Before anything else. What is learnt stays the same."""

    def calibrate(self, transitions: Transitions) -> None:  # noqa: B027
        """See a run's first sample, before anything is learnt."""

    def refresh(self, transitions: Transitions) -> None:  # noqa: B027
        """Bring the weights up to date for preparing these. Nothing else is running."""

    def prepare(self, transitions: Transitions) -> list[Any]:
        """The input of each update. May run on another thread, beside `update` and `snapshot`."""
        return [transitions]

    @abstractmethod
    def update(self, batch: Any, learning_rate: float) -> Update: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def close(self) -> None:  # noqa: B027
        pass
