"""What the supervisor asks of a wiring, and what a wiring asks in return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from ..core.checkpoints import Checkpoint
from ..core.metrics import Tally
from ..core.scores import Score, Trial
from ..core.types import ReplayStatus, Segment, Snapshot, State, StoreState
from .planning import Plan


@dataclass(frozen=True)
class Report:
    status: ReplayStatus
    updates: int
    samples: int
    """Those learnt from."""
    tally: Tally
    """What all the parts have gathered since the last report."""
    score: Score | None = None
    """The result of the last trial, in the one report after it ends."""


@dataclass(frozen=True)
class Capture:
    """The parts' share of a checkpoint."""

    learner: State
    rollouts: dict[str, State]
    """By the actor's number."""
    store: StoreState


@dataclass(frozen=True)
class Lifeline:
    """What a wiring needs from the run to bring a part back."""

    last_checkpoint: Callable[[], Checkpoint | None]
    say: Callable[[str], None]
    record_restart: Callable[[str, Exception], None]


NO_LIFELINE = Lifeline(lambda: None, print, lambda notice, _: print(notice))
"""For a wiring that is driven without a run folder, as in a benchmark."""


class Wiring(Protocol):
    """A fault that cannot be mended is raised by whichever call is waiting on the parts."""

    plan: Plan

    def start(self, checkpoint: Checkpoint | None = None, lifeline: Lifeline = ...) -> str:
        """Build the parts, and give the name of the learner's device."""

    def advance(self) -> Report:
        """Let the parts work for a moment."""

    def published(self) -> Snapshot:
        """The newest broadcast."""

    def evaluate(self, trial: Trial) -> None:
        """Start a trial, in place of any that is being played."""

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        """Some of the replay's rows that are not saved yet."""

    def capture(self, saved_rows: Mapping[str, int]) -> Capture | None:
        """None if a part was lost meanwhile."""

    def stop_training(self) -> Snapshot:
        """Give the final weights. From here on, only the evaluator advances."""
