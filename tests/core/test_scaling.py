import math

import pytest
import torch
from torch import tensor

from rollick.core.config import NetworkConfig
from rollick.core.networks import Network
from rollick.core.scaling import InputScale, ValueScale
from rollick.core.targets import masked, q_target

from helpers import NUMBER_SPEC


def test_inputs_are_standardised_over_all_batches_and_constants_do_no_harm():
    scale = InputScale(2)
    scale.track(tensor([[0.0, 1000], [2, 1000]]))
    scale.track(tensor([[6.0, 1000], [8, 1000]]))
    assert (scale.mean.tolist(), scale.variance.tolist()) == ([4, 1000], [10, 0])
    seen = scale(tensor([[4 - 4 * math.sqrt(10), 5000]]))
    assert seen[0].tolist() == pytest.approx([-4 * math.log(2), 4 * math.log(2)])


def test_the_unit_of_value_waits_for_a_reward_and_bounds_a_rare_one():
    scale, rare = ValueScale(), torch.zeros(10_000)
    assert (scale.track(rare), scale.unit) == (1, 1)
    rare[0] = -6000
    assert (scale.track(rare), scale.unit) == (tensor(1 / 200), 200)


def test_a_new_unit_leaves_the_values_as_they_were():
    network = Network(NUMBER_SPEC, NetworkConfig(), torch.device("cpu"))
    inputs = [tensor([[0.5]])]
    before = network(inputs)
    network.track({"state": torch.zeros(2, 1)}, tensor([300.0, -300]))
    torch.testing.assert_close(network(inputs), before)
    assert network.in_own_units(tensor(600.0)) == 2


@pytest.mark.parametrize("temperature", [0, 0.03])
def test_a_target_never_takes_a_forbidden_action(temperature):
    q, allowed = tensor([[2.0, 100, -4]]), tensor([[True, False, True]])
    assert q_target(tensor([1.0]), tensor([0.5]), q, masked(q, allowed), temperature) == 2
