"""Reads an environment's own metrics from its `info`, and averages them over episodes."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

MAX_METRICS = 64
"""A score, and the charts of a command, have at most this many metrics."""
_MAX_ENTRIES = 1_000  # of one `info` are looked at
_MAX_NAME_LENGTH = 100
_MAX_VALUE = 1e38  # TensorBoard stores float32

Info = dict[str, float]
"""Holds one episode's metrics. A flag is a `bool`."""


def metrics_in(info: Any) -> Info:
    """Give the finite numbers and the flags. Those of a nested dict are named `outer.inner`."""
    found: Info = {}
    for name, value in islice(_entries(info), _MAX_ENTRIES):
        if isinstance(value, np.generic | np.ndarray) and value.size == 1:
            value = value.item()
        is_plain = name.isprintable() and 0 < len(name) <= _MAX_NAME_LENGTH
        if is_plain and isinstance(value, int | float) and abs(value) < _MAX_VALUE:
            found[name] = value if isinstance(value, bool) else float(value)
    return found


def _entries(info: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping) and not prefix:
            yield from _entries(value, f"{key}.")
        elif isinstance(key, str):
            yield prefix + key, value


def values_of(name: str, infos: Sequence[Info]) -> list[float]:
    """Give a metric in each episode that has it. A flag that is missing counts as false.

    Many environments set `is_success` only at a success, and its mean would then always be 1.
    """
    values = [info[name] for info in infos if name in info]
    if values and all(isinstance(value, bool) for value in values):
        return [float(info.get(name, False)) for info in infos]
    return values


def means_of(infos: Sequence[Info], first: Iterable[str] = ()) -> Info:
    """Give each metric's mean. Of too many metrics, those named `first` are kept."""
    seen = dict.fromkeys(name for info in infos for name in info)
    names = islice({name: None for name in first if name in seen} | seen, MAX_METRICS)
    return {name: statistics.fmean(values_of(name, infos)) for name in names}


class EpisodeTotals:
    """Follows one copy, and puts sums and means over its episode in place of a step's values."""

    def __init__(self, summed: Sequence[str], averaged: Sequence[str]) -> None:
        self._names, self._averaged = [*summed, *averaged], averaged
        self.reset()

    def reset(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, info: Any) -> Info:
        """Give all the metrics of the episode so far."""
        metrics = metrics_in(info)
        for name in self._names:
            if name in metrics:
                total, count = self._totals.get(name, (0.0, 0))
                self._totals[name] = total + metrics[name], count + 1
        totals = {k: x / n if k in self._averaged else x for k, (x, n) in self._totals.items()}
        return totals | metrics | totals  # they come first, so that they are never left out
