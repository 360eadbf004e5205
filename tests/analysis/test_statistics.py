import numpy as np
import pytest

from rollick.analysis.comparison import Measure
from rollick.analysis.statistics import bootstrap, differences, holm, interquartile_mean, mean


def verdict(**groups):
    return Measure("", "", {name: np.array(x, float) for name, x in groups.items()}).verdict


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert interquartile_mean(np.array([1000, 2, 3, -50, 4, 7, 0, 99])) == 4


def test_a_bootstrap_interval_is_about_two_standard_errors_wide_each_way():
    assert bootstrap(np.tile([-1.0, 1.0], 50), mean) == pytest.approx((0, -0.2, 0.2), abs=0.021)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_welchs_p_value():
    (pair,) = differences({"a": np.array([1.0, 2, 3]), "b": np.array([4.0, 5, 6])})
    assert pair == ("b", "a", 3, pytest.approx(0.021312, abs=1e-6))  # t = 3.674 with 4 degrees


def test_verdicts():
    assert verdict(a=[1, 2, 3], b=[11, 12, 13]) == "b beats a."
    assert verdict(a=[1, 5, 9], b=[2, 6, 10]) == "There is no clear difference."
    assert verdict(a=[500] * 5, b=[500] * 5) == "There is no clear difference."
    assert verdict(a=[1, 2], b=[101, 102]).endswith("It takes 3 seeds on each side to show one.")
    assert verdict(a=[1, 2, 3], b=[1, 2, 4], c=[50, 51, 52]) == (
        "c beats b and a. Between the other pairs there is no clear difference."
    )


def test_equal_algorithms_are_rarely_told_apart():
    rng = np.random.default_rng(0)
    contests = ({name: rng.normal(size=3) for name in "abcd"} for _ in range(400))
    alarms = [any(pair.is_clear for pair in differences(contest)) for contest in contests]
    assert np.mean(alarms) < 0.05
