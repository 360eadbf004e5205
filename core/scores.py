"""Describes the request for an evaluation, and the score that answers it."""

import math
import statistics
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .episode_info import Info, means_of, values_of
from .seeds import Purpose
from .types import Snapshot

_ROUNDING_NOISE = 1e-12  # an error below this share of the value is only rounding


@dataclass(frozen=True)
class EvaluationRequest:
    """Asks for whole episodes. `seed`, `purpose` and `index` settle all their randomness."""

    snapshot: Snapshot
    episodes: int
    seed: int
    purpose: Purpose
    index: int = 0
    clip: bool = False
    """If true, a clip of the policy is rendered too."""
    seconds: float = math.inf
    """After the first episodes, no more begin unless they are likely to end within this time."""


@dataclass(frozen=True)
class Score:
    """Holds the episodes that answered one request."""

    returns: list[float]
    lengths: list[int]
    capped: int
    """This many episodes were cut at the evaluation's step limit."""
    epsilon: float
    images: dict[str, bytes] = field(default_factory=dict)
    """Holds GIF files by TensorBoard tag."""
    render_error: str | None = None
    traces: list[int] = field(default_factory=list, compare=False)
    """Holds a hash of what happened in each episode."""
    seconds: float = field(default=0.0, compare=False)
    """The episodes took this long to play."""
    infos: list[Info] = field(default_factory=list, compare=False)
    """Holds each episode's own metrics."""
    metric: str | None = None
    """Names the metric that the run is judged by, if it is not judged by its returns."""

    @cached_property
    def metrics(self) -> Info:
        return means_of(self.infos, first=[self.metric or ""])

    def judged(self, sign: int = 1) -> "Score":
        """Give this score with `sign` times the judged values as its returns, or -inf if none."""
        values = values_of(self.metric, self.infos) if self.metric else self.returns
        return replace(self, returns=[sign * value for value in values] or [-math.inf])

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def standard_error(self) -> float:
        count = len(self.returns)
        return statistics.stdev(self.returns) / math.sqrt(count) if count > 1 else 0.0

    @property
    def all_the_same(self) -> bool:
        """Say whether there were several episodes, and all were identical."""
        return len(self.traces) > 1 and len(set(self.traces)) == 1

    def joined(self, more: "Score") -> "Score":
        return replace(
            self,
            returns=self.returns + more.returns,
            lengths=self.lengths + more.lengths,
            capped=self.capped + more.capped,
            traces=self.traces + more.traces,
            infos=self.infos + more.infos,
            seconds=self.seconds + more.seconds,
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean,
            "standard_error": self.standard_error,
            "episodes": len(self.returns),
            "all_the_same": self.all_the_same,
            "epsilon": self.epsilon,
            "capped_episodes": self.capped,
            "metrics": self.metrics,
            "returns": self.returns,
            "lengths": self.lengths,
        }

    def describe_metrics(self) -> str:
        """Give each metric's mean, and say if it is of only some of the episodes."""
        described = []
        for name, mean in self.metrics.items():
            count = len(values_of(name, self.infos))
            some = f" (in {count:,} of the episodes)" * (count < len(self.returns))
            described.append(f"{name} {format_score(mean)}{some}")
        return ", ".join(described)

    def __str__(self) -> str:
        count, error = len(self.returns), self.standard_error
        mean, epsilon = format_score(self.mean, error), f"at epsilon {self.epsilon:g}"
        if count == 1:
            text = f"{mean} in a single episode {epsilon}"
        elif self.all_the_same:
            text = f"{mean} in {count} episodes that were all the same, "
            text += "so it is one episode's score"
        else:
            text = f"{mean} +/- {format_score(error)} over {count} fresh episodes {epsilon}"
        if self.capped:
            text += f"; {self.capped} stopped at the cap of {max(self.lengths):,} steps"
        return text


def format_score(value: float, error: float = 0.0) -> str:
    """Show two decimals, or as many more as three significant digits or a small `error` need."""
    if not value or not math.isfinite(value):
        return f"{value:.2f}"
    magnitude = math.floor(math.log10(abs(value)))
    decimals = max(2, 2 - magnitude)
    if error > _ROUNDING_NOISE * abs(value):
        decimals = max(decimals, -math.floor(math.log10(error)))
    if magnitude < -4:
        return f"{value:.{decimals + magnitude}e}"
    return f"{value:.2e}" if magnitude >= 15 else f"{value:.{decimals}f}"
