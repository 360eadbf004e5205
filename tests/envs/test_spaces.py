import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollick.core.config.settings import EnvConfig, NetworkConfig
from rollick.core.errors import RefusedError
from rollick.core.specs import MASK
from rollick.envs.actions import read_actions
from rollick.envs.probe import probe
from rollick.envs.spaces import SpaceAdapter
from rollick.models.network import Head, Network

TWO = spaces.Discrete(2)


def adapted(space, value, actions=TWO, info=None, **settings):
    adapter = SpaceAdapter(space, actions, EnvConfig(id="", **settings))
    return adapter.spec, adapter.batch([adapter.row(value, info or {})])


def network_for(spec):
    return Network(
        spec, NetworkConfig(precision="fp32"), lambda width: Head(width, spec.action_count)
    )


def read(spec, batch):
    network = network_for(spec)
    inputs = network.inputs({name: torch.tensor(array) for name, array in batch.items()})
    assert network(inputs).shape == (1, spec.action_count)
    return inputs[0]


@pytest.mark.parametrize(("name", "inputs"), [("FrozenLake-v1", 16), ("Blackjack-v1", 45)])
def test_observations_that_are_not_arrays(name, inputs):
    assert network_for(probe(EnvConfig(id=name))).core.dense[0].in_features == inputs


@pytest.mark.parametrize("flatten", [False, True])
def test_a_dict_of_a_box_and_an_index_has_seven_inputs(flatten):
    space = spaces.Dict(box=spaces.Box(0, 9, (3,)), kind=spaces.Discrete(4, start=1))
    spec, batch = adapted(space, {"kind": 3, "box": [7, 8, 9]}, flatten=flatten)
    assert network_for(spec).core.dense[0].in_features == 7
    expected = (
        {"state": [[7, 8, 9, 0, 0, 1, 0]]} if flatten else {"box": [[7, 8, 9]], "kind": [[2]]}
    )
    assert {name: array.tolist() for name, array in batch.items()} == expected


def test_flattened_a_wholly_discrete_observation_is_a_row_of_indices():
    parts = {"a": spaces.MultiDiscrete([2, 3], start=[1, 1]), "b": spaces.MultiBinary(2)}
    space = spaces.Tuple([spaces.Discrete(4, start=-1), spaces.Dict(parts)])
    spec, batch = adapted(space, (2, {"b": [0, 1], "a": [2, 1]}), flatten=True)
    assert spec.fields["state"].categories == (4, 2, 3, 2, 2)
    assert batch["state"].tolist() == [[3, 1, 0, 0, 1]]


def test_one_image_in_either_layout_is_the_same_input():
    last = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
    inputs = [
        read(*adapted(spaces.Box(0, 255, image.shape, np.uint8), image))
        for image in (last, last.transpose(2, 0, 1))
    ]
    assert inputs[0].shape == (1, 3, 60, 80)
    assert torch.equal(*inputs)


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((60, 80), (1, 60, 80)),
        ((7, 7, 3), (3, 7, 7)),
        ((7, 7, 20), (20, 7, 7)),
        ((4, 20, 30, 3), (12, 20, 30)),
        ((400, 600, 3), (3, 400, 600)),
        ((6, 7), (42,)),
    ],
)
def test_the_network_fits_the_image(shape, seen):
    spec, batch = adapted(spaces.Box(0, 255, shape, np.uint8), np.zeros(shape))
    assert read(spec, batch).shape[1:] == seen
    assert sum(weights.numel() for weights in network_for(spec).parameters()) < 2e6


def test_floats_from_0_to_1_are_not_divided_by_255():
    spec, batch = adapted(spaces.Box(0, 1, (60, 80, 3)), np.ones((60, 80, 3)))
    assert read(spec, batch).max() * network_for(spec).encoder.fields[0].gain == 1


def test_a_huge_index_is_split_into_digits():
    seen = read(*adapted(spaces.Discrete(10**6), 5 + 64 * 2 + 64**3 * 3))
    assert seen.nonzero()[:, 1].tolist() == [5, 64 + 2, 128, 192 + 3]


@pytest.mark.parametrize("value", [5, (1, 2), {"a": 1}])
def test_an_observation_outside_its_space_is_named(value):
    with pytest.raises(ValueError, match=r"the observation .*Discrete\(5\)"):
        adapted(spaces.Discrete(5), value)


def test_actions_are_given_as_the_environment_takes_them():
    space = spaces.Dict(gear=spaces.Discrete(2, start=1), keys=spaces.MultiBinary([1, 2]))
    actions = read_actions(space).decode(np.arange(8))
    assert all(action in space for action in actions)
    assert (actions[6]["gear"], actions[6]["keys"].tolist()) == (2, [[1, 0]])
    assert read_actions(spaces.MultiDiscrete([10] * 5)).field.categories == (10,) * 5
    with pytest.raises(RefusedError, match="whole numbers without a bound"):
        read_actions(spaces.Box(0, np.inf, (1,), np.int64))


@pytest.mark.parametrize(
    ("mask", "allowed"),
    [
        (([0, 1], [1, 0, 1]), [3, 5]),
        ([0, 1, 1, 0, 1], [3, 5]),
        ([[1, 0, 0], [0, 1, 0]], [0, 4]),
        ([0] * 5, [0, 1, 2, 3, 4, 5]),
        (None, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_a_mask_over_two_choices_in_each_form(mask, allowed):
    mask = np.array(mask) if isinstance(mask, list) else mask
    actions, info = spaces.MultiDiscrete([2, 3]), {"action_mask": mask}
    _, batch = adapted(TWO, 0, actions, info, action_masks=True)
    assert np.flatnonzero(batch[MASK]).tolist() == allowed
