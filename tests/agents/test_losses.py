import math

import pytest
import torch
from torch import tensor

from rollick.agents.losses import bootstrap_value, masked, munchausen_bonus, weighted_huber


def q_target(reward, discount, q_next, selector, temperature=0.0):
    return reward + discount * bootstrap_value(q_next, selector, temperature)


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
    loss = weighted_huber(torch.zeros(2), tensor([0.5, -3.0]), importance=tensor([1.0, 0.5]))
    assert loss.item() == (0.125 + 0.5 * 2.5) / 2


@pytest.mark.parametrize("temperature", [0, 0.03])
def test_a_target_never_takes_a_forbidden_action(temperature):
    q, allowed = tensor([[2.0, 100, -4]]), tensor([[True, False, True]])
    assert q_target(tensor([1.0]), tensor([0.5]), q, masked(q, allowed), temperature) == 2
