"""What the update loop asks of an algorithm."""

from typing import NamedTuple, Protocol

from torch import Tensor

from ..core.types import Snapshot, State
from .device import Transitions


class Batch(NamedTuple):
    """The input of one update, with everything that needs no gradient worked out."""

    inputs: list[Tensor]
    action: Tensor
    target: Tensor
    weight: Tensor


class Update(NamedTuple):
    """Left on the device: reading a tensor would make the host wait for it."""

    priorities: Tensor
    figures: dict[str, Tensor]


class Algorithm(Protocol):
    updates: int

    def calibrate(self, transitions: Transitions) -> None:
        """See a run's first sample, before anything is learnt."""

    def refresh(self) -> None:
        """Bring the weights that `prepare` reads up to date. Nothing else is running."""

    def prepare(self, transitions: Transitions) -> list[Batch]:
        """May run on another thread, at the same time as `update` and `snapshot`."""

    def update(self, batch: Batch, learning_rate: float) -> Update: ...

    def snapshot(self) -> Snapshot: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
