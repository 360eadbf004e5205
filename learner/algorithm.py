"""What the update loop asks of an algorithm."""

from typing import NamedTuple, Protocol

from torch import Tensor

from ..core.types import Snapshot, State
from .device import Batch


class Update(NamedTuple):
    """Left on the device: reading a tensor would make the host wait for it."""

    priorities: Tensor
    figures: dict[str, Tensor]


class Algorithm(Protocol):
    updates: int

    def update(self, batch: Batch, learning_rate: float) -> Update: ...

    def snapshot(self) -> Snapshot: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
