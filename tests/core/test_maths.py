import math

import numpy as np
import pytest
import torch
from torch import tensor

from rollick.core.budget import Budget
from rollick.core.networks import dueling_q
from rollick.core.returns import n_step_windows
from rollick.core.seeds import Purpose, env_seeds, random_stream
from rollick.core.targets import munchausen_bonus, q_target, weighted_huber


def test_double_q_values_the_selectors_action_with_the_other_network():
    q_next, selector = tensor([[10.0, 20.0], [10.0, 20.0]]), tensor([[1.0, 0.0], [0.0, 1.0]])
    reward, discount = tensor([1.0, 2.0]), tensor([0.5, 0.0])
    assert q_target(reward, discount, q_next, selector).tolist() == [6.0, 2.0]
    assert q_target(reward, discount, q_next, q_next).tolist() == [11.0, 2.0]


def test_munchausen_terms():
    q = 0.5 * tensor([[0.25, 0.75], [0.001, 0.999]]).log()  # at temperature 0.5, these are pi
    bonus = munchausen_bonus(q, tensor([0, 0]), temperature=0.5)
    assert bonus.tolist() == pytest.approx([0.5 * math.log(0.25), -1])
    target = q_target(tensor([1.0]), tensor([0.5]), tensor([[4.0, 8.0]]), q[:1], temperature=0.5)
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert target.item() == pytest.approx(1 + 0.5 * (7 + 0.5 * entropy))


def test_huber_is_square_near_zero_and_linear_beyond_one():
    loss = weighted_huber(torch.zeros(2), tensor([0.5, -3.0]), weight=tensor([1.0, 0.5]))
    assert loss.item() == (0.125 + 0.5 * 2.5) / 2


def test_dueling_centres_each_rows_advantages():
    q = dueling_q(tensor([[10.0], [0.0]]), tensor([[1.0, 2.0, 6.0], [3.0, 3.0, 3.0]]))
    assert q.tolist() == [[8.0, 9.0, 13.0], [0.0, 0.0, 0.0]]


@pytest.mark.parametrize("seed", range(20))
def test_windows_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    length, n = rng.integers(1, 12), rng.integers(1, 7)
    rewards, ends = rng.normal(size=(length, 3)), rng.random((length, 3)) < 0.25
    discounts = np.where(ends & (rng.random(ends.shape) < 0.5), 0, 0.9)
    windows = n_step_windows(rewards, discounts, ends, n)
    for start, env in np.ndindex(length, 3):
        total, discount = 0, 1
        for time in range(start, min(start + n, length)):
            total += discount * rewards[time, env]
            discount *= discounts[time, env]
            if ends[time, env]:
                break
        complete = ends[time, env] or time == start + n - 1
        found = [column[start, env] for column in windows]
        assert found == pytest.approx([total, discount, time, complete])


def test_each_purpose_has_its_own_range_of_seeds_within_int32():
    purposes = (Purpose.TRAINING, Purpose.SELECTION, Purpose.REPORTING)
    training, selection, reporting = (env_seeds(random_stream(7, p), p, 5000) for p in purposes)
    assert 0 <= training.min() <= training.max() < selection.min() <= selection.max()
    assert selection.max() < reporting.min() <= reporting.max() < 2**31


def test_schedules_follow_steps_if_given_and_else_the_clock(monkeypatch):
    monkeypatch.setattr("rollick.core.clock.now", lambda: 1030.0)
    assert Budget(steps=1000, minutes=2, started=1000).progress(100) == 0.1
    assert Budget(steps=None, minutes=2, started=1000).progress(100) == 0.25
    assert Budget(steps=None, minutes=0.1, started=1000).progress(100) == 1
