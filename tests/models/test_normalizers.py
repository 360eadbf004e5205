import math

import pytest
import torch
from torch import tensor

from rollick.core.config.settings import NetworkConfig
from rollick.models.network import DuelingHead, Network
from rollick.models.normalizers import InputNormalizer, ValueNormalizer

from helpers import NUMBER_SPEC


def test_inputs_are_standardised_over_all_batches_and_constants_do_no_harm():
    scale = InputNormalizer(2)
    scale.track(tensor([[0.0, 1000], [2, 1000]]))
    scale.track(tensor([[6.0, 1000], [8, 1000]]))
    assert (scale.mean.tolist(), scale.variance.tolist()) == ([4, 1000], [10, 0])
    seen = scale(tensor([[4 - 4 * math.sqrt(10), 5000]]))
    assert seen[0].tolist() == pytest.approx([-4 * math.log(2), 4 * math.log(2)])


def test_the_unit_of_value_waits_for_a_reward_and_bounds_a_rare_one():
    scale, rare = ValueNormalizer(), torch.zeros(10_000)
    assert (scale.track(rare), scale.unit) == (1, 1)
    rare[0] = -6000
    assert (scale.track(rare), scale.unit) == (tensor(1 / 200), 200)


def test_a_new_unit_leaves_the_values_as_they_were():
    network = Network(NUMBER_SPEC, NetworkConfig(), lambda width: DuelingHead(width, 2))
    inputs = [tensor([[0.5]])]
    before = network(inputs)
    network.track({"state": torch.zeros(2, 1)}, tensor([300.0, -300]))
    torch.testing.assert_close(network(inputs), before)
    assert network.normalized(tensor(600.0)) == 2
