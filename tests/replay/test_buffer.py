import numpy as np
import pytest

from rollick.core.errors import NotFiniteError
from rollick.replay.buffer import PrioritizedBuffer

from helpers import NUMBER_SPEC, copy_buffer, numbered_chunk


def buffer_of(capacity, alpha=1.0, beta=1.0, frames=None):
    rng = np.random.default_rng(0)
    return PrioritizedBuffer(NUMBER_SPEC, capacity, frames or 2 * capacity, alpha, beta, rng)


def shares(buffer):
    ids, counts = np.unique(buffer.sample(1, 10_000).ids, return_counts=True)
    return dict(zip(ids.tolist(), counts / 10_000, strict=True))


@pytest.mark.parametrize(
    ("priorities", "alpha", "beta", "weights"),
    [([1, 2, 7], 1, 1, [1, 1 / 2, 1 / 7]), ([1, 4, 49], 0.5, 0.5, [1, 2**-0.5, 7**-0.5])],
)
def test_shares_and_importance_weights_follow_the_priorities(priorities, alpha, beta, weights):
    buffer = buffer_of(3, alpha, beta)
    buffer.add(numbered_chunk(0, priorities))
    assert shares(buffer) == pytest.approx({0: 0.1, 1: 0.2, 2: 0.7}, abs=1e-3)
    sample = buffer.sample(2, 100)
    np.testing.assert_allclose(
        sample.transitions.importance, np.array(weights)[sample.ids], rtol=1e-6
    )


def test_a_new_priority_changes_the_shares():
    buffer = buffer_of(2)
    buffer.add(numbered_chunk(0, [1, 1]))
    buffer.update_priorities(np.array([1]), np.array([3.0]))
    assert shares(buffer) == pytest.approx({0: 0.25, 1: 0.75}, abs=1e-3)


def test_priorities_come_back_under_a_new_alpha():
    buffer = buffer_of(3, alpha=1)
    buffer.add(numbered_chunk(0, [9, 1, 4, 49]))
    restored = copy_buffer(buffer, buffer_of(3, alpha=0.5))
    assert shares(restored) == pytest.approx({1: 0.1, 2: 0.2, 3: 0.7}, abs=1e-3)


def test_a_late_priority_does_not_land_on_a_new_item():
    buffer = buffer_of(4)
    buffer.add(numbered_chunk(0, [1] * 4))
    old = buffer.sample(1, 2).ids
    buffer.add(numbered_chunk(4, [1, 2, 3, 4]))
    buffer.update_priorities(old, np.full(2, 1000.0))
    assert shares(buffer) == pytest.approx({4: 0.1, 5: 0.2, 6: 0.3, 7: 0.4}, abs=1e-3)


def test_a_late_priority_does_not_bring_back_an_item_whose_frames_are_gone():
    buffer = buffer_of(4, frames=4)
    buffer.add(numbered_chunk(0, [1] * 4))
    buffer.update_priorities(np.array([0, 1]), np.full(2, 1000.0))
    assert (buffer.size, set(shares(buffer))) == (2, {2, 3})


def test_importance_weights_stay_finite_after_extreme_priorities():
    rng, buffer = np.random.default_rng(0), buffer_of(1000)
    buffer.add(numbered_chunk(0, np.zeros(600)))
    for _ in range(300):
        sample = buffer.sample(1, 32)
        assert ((sample.transitions.importance > 0) & (sample.transitions.importance <= 1)).all()
        buffer.update_priorities(sample.ids, 10 ** rng.uniform(-6, 6, 32))
    buffer.update_priorities(np.arange(600), np.full(600, 1e-6))
    assert set(shares(buffer)) == set(range(600))
    assert (buffer.sample(1, 64).transitions.importance == 1).all()


def test_a_chunk_larger_than_the_capacity_leaves_its_newest():
    buffer = buffer_of(100)
    buffer.add(numbered_chunk(0, np.ones(250)))
    sample = buffer.sample(1, 1000)
    assert (buffer.size, set(sample.ids)) == (100, set(range(150, 250)))
    np.testing.assert_array_equal(sample.transitions.reward, sample.ids)
    np.testing.assert_array_equal(sample.transitions.observation["state"][:, 0], sample.ids)
    np.testing.assert_array_equal(
        sample.transitions.next_observation["state"][:, 0], sample.ids + 0.5
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_a_bad_priority_names_its_source_and_changes_nothing(bad):
    buffer = buffer_of(4)
    buffer.add(numbered_chunk(0, [1]))
    with pytest.raises(NotFiniteError, match="actor 3"):
        buffer.add(numbered_chunk(1, [bad], source=3))
    with pytest.raises(NotFiniteError, match="the learner"):
        buffer.update_priorities(np.array([0]), np.array([bad]))
    assert shares(buffer) == {0: 1}
