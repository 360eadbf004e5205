"""Gathers a part's metrics between two reports."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from .episode_info import MAX_METRICS, metrics_in

GLANCE_PREFIX = "At a glance/"
"""TensorBoard opens the first group of charts, and capitals sort first."""
OWN_PREFIX = "metrics/"
"""The tags of the environment's own metrics start with this."""


class EvaluationProgress(NamedTuple):
    """Says how far the evaluator has come with a request."""

    finished: int
    episodes: int
    steps: int

    def __str__(self) -> str:
        return f"{self.finished:,} of {self.episodes:,} episodes, {self.steps:,} steps"


class Metrics:
    """Keeps sums and counts by name, so that many actors' metrics merge into true means."""

    def __init__(self) -> None:
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.counts: defaultdict[str, int] = defaultdict(int)
        self.busy_seconds: defaultdict[str, float] = defaultdict(float)
        self.flags: set[str] = set()
        """Names the metrics that count as 0 in an episode that lacks them."""
        self.replaced_copies: list[Exception] = []
        """Holds the fault of each environment's process that an actor has replaced."""
        self.evaluation: EvaluationProgress | None = None

    def add(self, name: str, total: float, count: int = 1) -> None:
        if count:
            self.sums[name] += float(total)
            self.counts[name] += count

    def add_episode(self, score: float, length: int, info: Any = None) -> None:
        self.add("score/train", score)
        self.add("episode_length/train", length)
        for name, value in islice(metrics_in(info).items(), MAX_METRICS):
            self.add(tag := f"{OWN_PREFIX}train/{name}", value)
            if isinstance(value, bool):
                self.flags.add(tag)

    def add_replaced_copy(self, fault: Exception) -> None:
        self.replaced_copies.append(fault)

    @contextmanager
    def busy(self, part: str) -> Iterator[None]:
        """Count the time inside as work. All other time is waiting."""
        start = time.perf_counter()
        yield
        self.busy_seconds[part] += time.perf_counter() - start

    def merge(self, other: "Metrics") -> None:
        for name, total in other.sums.items():
            self.add(name, total, other.counts[name])
        for part, seconds in other.busy_seconds.items():
            self.busy_seconds[part] += seconds
        self.flags |= other.flags
        self.replaced_copies += other.replaced_copies
        self.evaluation = other.evaluation or self.evaluation

    def drain(self) -> "Metrics":
        """Hand over what was gathered, and start again."""
        drained = Metrics()
        self.__dict__, drained.__dict__ = drained.__dict__, self.__dict__
        return drained

    def means(self) -> dict[str, float]:
        counts = self.counts | dict.fromkeys(self.flags, self.counts["score/train"])
        return {name: total / counts[name] for name, total in self.sums.items()}
