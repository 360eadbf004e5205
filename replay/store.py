"""What the replay and the on-policy queue share: the run's count of steps, and being saved."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import islice
from typing import Any

from ..core.budget import Budget
from ..core.metrics import Metrics
from ..core.types import Array, Sample, Segment, State, StoreState, StoreStatus
from .buffer import Ring

FILLING_SECONDS = 0.2
"""A learner that shares no thread with the actors waits this long for a fetch to fill.

Steps that trickle in would otherwise cost it a whole fetch for each batch.
"""


class StoreSpec(ABC):
    """Describes a store in plain data, so that its process needs neither the agent nor torch."""

    max_policy_lag: int | None = None
    """The most updates between playing a step and learning from it, if there is a limit."""
    broadcast_period: float = 1.0
    """The updates between two snapshots for the actors."""

    @property
    def nbytes(self) -> int:
        """The memory to reserve for the store."""
        return 0

    @abstractmethod
    def build(self, budget: Budget) -> "Store": ...


class Store(ABC):
    """Takes experience from the rollouts, and gives batches to the learner, within the budget."""

    def __init__(self, budget: Budget, rings: Mapping[str, Ring]) -> None:
        self._budget, self._rings = budget, rings
        self._steps = 0
        self._samples = 0
        self.halted = budget.is_empty
        """Once set, nothing more goes in, and nothing comes out that could be saved instead."""
        self.metrics = Metrics()

    @abstractmethod
    def wants_experience(self) -> bool: ...

    @abstractmethod
    def batches_ready(self) -> int: ...

    @abstractmethod
    def add(self, experience: Any, /) -> bool: ...

    @abstractmethod
    def sample(self, wait: bool = True) -> Sample | None: ...

    def has_full_fetch(self) -> bool:
        """Say whether waiting for more experience would make the next sample no larger."""
        return True

    def update_priorities(self, ids: Array, priorities: Array) -> None:  # noqa: B027
        """A store that keeps nothing has no priorities."""

    @abstractmethod
    def follow(self, version: int) -> None:
        """Take note that a learner has started, with this version of the weights."""

    @property
    def size(self) -> int:
        return 0

    @property
    def progress(self) -> float:
        return self._budget.progress(self._steps)

    def halt(self) -> None:
        self.halted = True

    def set_clock(self, elapsed_seconds: float) -> None:
        """Follow the driver's clock, which another node's may not agree with."""
        self._budget = self._budget.after(elapsed_seconds)

    def report(self) -> StoreStatus:
        exhausted = self._steps_left == 0 and not self.batches_ready()
        return StoreStatus(self._steps, self._samples, self.size, self.progress, exhausted)

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        """The next from each ring, where enough new rows have come to fill one."""
        return self._segments(saved_rows, full_only=True)

    def capture(self, saved_rows: Mapping[str, int]) -> StoreState:
        return StoreState(self.report(), self.state(), self._segments(saved_rows, full_only=False))

    def state(self) -> State:
        return {"steps": self._steps, "samples": self._samples, "progress": self.progress}

    def load(self, segment: Segment) -> None:
        self._rings[segment.ring].load(segment)

    def restore(self, state: State) -> None:
        """After its segments are loaded."""
        self.count_from(state["steps"], state["samples"])

    def count_from(self, steps: int, samples: int) -> None:
        self._steps, self._samples = steps, samples

    @property
    def _steps_left(self) -> int | None:
        return self._budget.steps_left(self._steps)

    def _segments(self, saved_rows: Mapping[str, int], full_only: bool) -> list[Segment]:
        most = 1 if full_only else None
        return [
            segment
            for name, ring in self._rings.items()
            for segment in islice(ring.segments(saved_rows.get(name, 0), full_only), most)
        ]
