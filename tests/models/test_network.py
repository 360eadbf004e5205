import pytest
import torch
from torch import nn

from rollick.core.config.settings import NetworkConfig
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.models.network import DuelingHead, Head, Network, body_dtype
from rollick.models.shapes import network_size

from helpers import NUMBER_SPEC

CPU = torch.device("cpu")
ATARI = EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, discrete(4))


def network_for(spec, config, head=DuelingHead):
    return Network(spec, config, lambda width: head(width, spec.action_count))


def screens():
    torch.manual_seed(0)
    return {"screen": torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)}


def test_the_tuned_path_computes_the_plain_2015_network():
    config = NetworkConfig(hidden=(512,), layer_norm=False, precision="fp32")
    observation, network = screens(), network_for(ATARI, config, Head)
    assert sum(p.numel() for p in network.parameters()) == 1_686_180

    x, encoder = observation["screen"] / 256, network.encoder.fields[0]
    for conv, stride in zip([encoder.first, *encoder.rest[1::2]], (4, 2, 1), strict=True):
        x = nn.functional.conv2d(x, conv.weight.contiguous(), conv.bias, stride).relu()
    expected = network.head(network.core.dense(x.movedim(1, -1).flatten(1)).relu())
    inputs = network.inputs(observation)
    assert inputs[0].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(network(inputs), expected)


def test_impala_has_the_papers_layers_and_the_estimated_size():
    config = NetworkConfig(impala=(16, 32, 32), hidden=(256,), layer_norm=False, precision="fp32")
    observation, network = screens(), network_for(ATARI, config, Head)
    encoder = network.encoder.fields[0]
    convolutions = [layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d)]
    for convolution in convolutions:  # or each block would be the identity
        convolution.reset_parameters()

    x, layers = observation["screen"] / 256, iter(convolutions)
    for _ in range(3):
        x = nn.functional.max_pool2d(next(layers)(x), 3, 2, 1)
        for _ in range(2):
            first, second = next(layers), next(layers)
            x = x + second(first(x.relu()).relu())
    assert x.shape == (3, 32, 11, 11)
    expected = network.head(network.core.dense(x.relu().movedim(1, -1).flatten(1)).relu())
    torch.testing.assert_close(network(network.inputs(observation)), expected)
    weights = sum(p.numel() for p in network.parameters() if p.ndim > 1)
    assert network_size(config, ATARI)[0] == weights == 1_089_600


def test_calibration_takes_out_the_background_and_travels_with_the_weights():
    screen = torch.full((2, 4, 84, 84), 100, dtype=torch.uint8)
    screen[0, :, :42], screen[1, :, :42] = 76, 124  # half of it varies: a deviation of 17
    network, actor = (network_for(ATARI, NetworkConfig()) for _ in range(2))
    network.encoder.calibrate({"screen": screen})
    actor.frozen().load(network.weights())
    (seen,) = actor.inputs({"screen": screen})
    assert seen[:, 0, [0, 83], 0].tolist() == [[-24, 0], [24, 0]]
    assert actor.encoder.fields[0].gain.item() == 1 / 16


def test_bf16_keeps_an_fp32_head_and_agrees_with_fp32():
    observation = screens()
    exact = network_for(ATARI, NetworkConfig(precision="fp32"))
    fast = network_for(ATARI, NetworkConfig(precision="bf16")).frozen()
    fast.load(exact.weights())
    q = fast(fast.inputs(observation))
    assert (fast.core.dense[0].weight.dtype, q.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(q, exact(exact.inputs(observation)), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("spec", "native", "dtype"),
    [
        (ATARI, True, torch.bfloat16),
        (ATARI, False, torch.float32),
        (NUMBER_SPEC, True, torch.float32),
    ],
)
def test_bf16_only_where_it_pays(monkeypatch, spec, native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert body_dtype(NetworkConfig(), spec, CPU) == dtype


def test_a_tree_of_fields_feeds_one_network():
    spec = EnvSpec(
        {"box": Field((3,), "float32"), "kind": Field((1,), "int64", categories=(4,))}, discrete(5)
    )
    network = network_for(spec, NetworkConfig())
    q = network(network.inputs({"box": torch.zeros(2, 3), "kind": torch.tensor([[0], [3]])}))
    assert (network.core.dense[0].in_features, q.shape) == (7, (2, 5))


def test_dueling_centres_each_rows_advantages():
    head = DuelingHead(width=4, actions=3)
    head.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    value_then_advantages = torch.tensor([[10.0, 1.0, 2.0, 6.0], [0.0, 3.0, 3.0, 3.0]])
    assert head(value_then_advantages).tolist() == [[8.0, 9.0, 13.0], [0.0, 0.0, 0.0]]
