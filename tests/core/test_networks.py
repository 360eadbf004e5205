import pytest
import torch
from torch import nn

from rollick.core.config import NetworkConfig
from rollick.core.networks import Network, body_dtype
from rollick.core.types import EnvSpec, Field

from helpers import NUMBER_SPEC

CPU = torch.device("cpu")
ATARI = EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, actions=4)


def screens():
    torch.manual_seed(0)
    return {"screen": torch.randint(256, (3, 4, 84, 84), dtype=torch.uint8)}


def test_the_tuned_path_computes_the_plain_2015_network():
    config = NetworkConfig(hidden=(512,), dueling=False, layer_norm=False, precision="fp32")
    observation, network = screens(), Network(ATARI, config, CPU)
    assert sum(p.numel() for p in network.parameters()) == 1_686_180

    x, encoder = observation["screen"] / 256, network.encoders[0]
    for conv, stride in zip([encoder.first, *encoder.rest[1::2]], (4, 2, 1), strict=True):
        x = nn.functional.conv2d(x, conv.weight.contiguous(), conv.bias, stride).relu()
    expected = network.head(network.dense(x.movedim(1, -1).flatten(1)).relu())
    inputs = network.inputs(observation)
    assert inputs[0].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(network(inputs), expected)


def test_calibration_takes_out_the_background_and_travels_with_the_weights():
    screen = torch.full((2, 4, 84, 84), 100, dtype=torch.uint8)
    screen[0, :, :42], screen[1, :, :42] = 76, 124  # half of it varies: a deviation of 17
    network, actor = (Network(ATARI, NetworkConfig(), CPU) for _ in range(2))
    network.calibrate({"screen": screen})
    actor.frozen().load(network.weights())
    (seen,) = actor.inputs({"screen": screen})
    assert seen[:, 0, [0, 83], 0].tolist() == [[-24, 0], [24, 0]]
    assert actor.encoders[0].gain.item() == 1 / 16


def test_bf16_keeps_an_fp32_head_and_agrees_with_fp32():
    observation = screens()
    exact = Network(ATARI, NetworkConfig(precision="fp32"), CPU)
    fast = Network(ATARI, NetworkConfig(precision="bf16"), CPU).frozen()
    fast.load(exact.weights())
    q = fast(fast.inputs(observation))
    assert (fast.dense[0].weight.dtype, q.dtype) == (torch.bfloat16, torch.float32)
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
        {"box": Field((3,), "float32"), "kind": Field((1,), "int64", categories=(4,))}, 5
    )
    network = Network(spec, NetworkConfig(), CPU)
    q = network(network.inputs({"box": torch.zeros(2, 3), "kind": torch.tensor([[0], [3]])}))
    assert (network.dense[0].in_features, q.shape) == (7, (2, 5))
