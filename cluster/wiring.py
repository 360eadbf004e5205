"""What the supervisor asks of a wiring."""

from dataclasses import dataclass
from typing import Protocol

from ..core.metrics import Tally
from ..core.scores import Score, Trial
from ..core.types import ReplayStatus, Snapshot
from .planning import Plan


@dataclass(frozen=True)
class Report:
    status: ReplayStatus
    tally: Tally
    """What all the parts have gathered since the last report."""
    score: Score | None = None
    """The result of the last trial, in the one report after it ends."""


class Wiring(Protocol):
    plan: Plan

    def start(self) -> str:
        """Build the parts, and give the name of the learner's device."""

    def advance(self) -> Report:
        """Let the parts work for a moment. An error in any of them is raised here."""

    def published(self) -> Snapshot:
        """The newest broadcast."""

    def evaluate(self, trial: Trial) -> None:
        """Start a trial, in place of any that is being played."""

    def stop_training(self) -> Snapshot:
        """Give the final weights. From here on, only the evaluator advances."""
