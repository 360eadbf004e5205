import numpy as np
import pytest

from rollick.replay.sum_tree import SumTree


@pytest.mark.parametrize("capacity", [1, 2, 15, 16, 17, 256, 257, 5000, 70_000])
def test_it_agrees_with_a_cumulative_sum(capacity):
    rng = np.random.default_rng(capacity)
    tree, weights = SumTree(capacity), np.zeros(capacity)
    for _ in range(20):
        slots = rng.choice(capacity, rng.integers(1, capacity + 1), replace=False)
        weights[slots] = rng.integers(0, 5, len(slots))
        weights[slots[0]] = 1
        tree.set(slots, weights[slots])
        fractions = rng.random(100)
        expected = np.searchsorted(weights.cumsum(), fractions * weights.sum(), side="right")
        assert tree.total == weights.sum()
        np.testing.assert_array_equal(tree.find(fractions), expected)


def test_no_drift_after_many_updates_of_very_different_sizes():
    rng, tree = np.random.default_rng(0), SumTree(1000)
    for _ in range(2000):
        tree.set(rng.integers(600, size=32), 10 ** rng.uniform(-6, 6, 32))
        assert (tree.values[tree.find(np.array([0.0, 1.0]))] > 0).all()
    tree.set(np.arange(600), 1e-6)
    assert tree.total == pytest.approx(600e-6, rel=1e-12)
    assert tree.find(np.array([0.0, 1.0])).tolist() == [0, 599]
    assert set(tree.find(np.linspace(0, 1, 5000))) == set(range(600))
