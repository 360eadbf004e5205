"""Estimates scores over seeds, and tests whether two sets of seeds really differ."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from ..core.types import Array

MIN_SEEDS = 3
SIGNIFICANCE = 0.05
_RESAMPLES = 10_000


class Estimate(NamedTuple):
    """Holds a statistic and its 95% confidence interval."""

    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """Holds the gap between two groups' means, and its significance."""

    ahead: str
    behind: str
    gap: float
    p_value: float | None
    """It is corrected for the number of pairs, and is None if there are too few seeds to test."""

    @property
    def is_clear(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE


def mean(values: Array) -> Array:
    return np.asarray(values.mean(-1))


def interquartile_mean(values: Array) -> Array:
    """Give the mean of the middle half (Agarwal et al. 2021), over the last axis."""
    return np.asarray(stats.trim_mean(values, 0.25, axis=-1))


def bootstrap(values: Array, statistic: Callable[[Array], Array]) -> Estimate:
    """Give a statistic with its 95% percentile interval, which is NaN for a single value."""
    if len(values) == 1:
        return Estimate(float(values[0]), np.nan, np.nan)
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    low, high = np.percentile(statistic(resamples), [2.5, 97.5])
    return Estimate(float(statistic(values)), float(low), float(high))


def differences(samples: dict[str, Array]) -> list[Difference]:
    """Compare every pair of groups by Welch's t-test, with Holm's correction.

    Bootstrap intervals are too narrow at a few seeds to decide by (Colas et al. 2019).
    """
    ranked = sorted(samples, key=lambda name: -samples[name].mean())
    pairs = list(itertools.combinations(ranked, 2))
    testable = [pair for pair in pairs if min(len(samples[n]) for n in pair) >= MIN_SEEDS]
    corrected = holm([_welch(samples[a], samples[b]) for a, b in testable])
    p_values = dict(zip(testable, corrected, strict=True))
    return [
        Difference(a, b, float(samples[a].mean() - samples[b].mean()), p_values.get((a, b)))
        for a, b in pairs
    ]


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return [float(p) for p in np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]]


def _welch(a: Array, b: Array) -> float:
    if np.ptp(a) == np.ptp(b) == 0:  # no spread, so the t statistic is undefined
        return float(math.isclose(a[0], b[0], rel_tol=1e-6))
    moments = (a.mean(), a.std(ddof=1), len(a), b.mean(), b.std(ddof=1), len(b))
    return float(stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)
