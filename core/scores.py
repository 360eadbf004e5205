"""An evaluation: what is asked for, and what comes of it."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from .seeds import Purpose
from .types import Snapshot


@dataclass(frozen=True)
class Trial:
    """Whole episodes to play. `seed`, `purpose` and `index` settle all their randomness."""

    snapshot: Snapshot
    episodes: int
    seed: int
    purpose: Purpose
    index: int = 0
    pictures: bool = False
    """Whether to film the policy too."""


@dataclass(frozen=True)
class Score:
    returns: list[float]
    lengths: list[int]
    capped: int
    """Episodes that were cut at the evaluation's step limit."""
    epsilon: float
    pictures: dict[str, bytes] = field(default_factory=dict)
    """GIF files by TensorBoard tag."""
    filming_error: str | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return statistics.stdev(self.returns) / math.sqrt(count) if count > 1 else 0.0

    def as_json(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean,
            "standard_error": self.standard_error,
            "episodes": len(self.returns),
            "epsilon": self.epsilon,
            "capped_episodes": self.capped,
            "returns": self.returns,
            "lengths": self.lengths,
        }

    def __str__(self) -> str:
        text = (
            f"{self.mean:.2f} +/- {self.standard_error:.2f} over {len(self.returns)} fresh "
            f"episodes at epsilon {self.epsilon:g}"
        )
        if self.capped:
            text += f"; {self.capped} stopped at the cap of {max(self.lengths):,} steps"
        return text
