"""A network is an encoder that fits the observations, a core, and the agent's head."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from ..core.config.settings import NetworkConfig
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, Library
from .cuda_graphs import P, R, graphed
from .encoders import ObservationEncoder, Tensors
from .normalizers import ValueNormalizer

CPU = torch.device("cpu")
TORCH = Library(torch, lambda tensor, dtype: tensor.to(getattr(torch, dtype)))


def has_bf16(device: torch.device) -> bool:
    """Say whether the device has native bf16. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def body_dtype(config: NetworkConfig, spec: EnvSpec, device: torch.device) -> torch.dtype:
    is_faster = config.gains_from_bf16(spec) and has_bf16(device)
    wanted = config.precision == "bf16" or (config.precision == "auto" and is_faster)
    return torch.bfloat16 if wanted else torch.float32


class DenseCore(nn.Module):
    """Runs the dense layers. The last one's output is normalised in fp32."""

    def __init__(self, width: int, config: NetworkConfig) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((width, *config.hidden)):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        self.width = config.hidden[-1]
        self.dense = nn.Sequential(*layers[:-1])
        self.norm = nn.LayerNorm(self.width) if config.layer_norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.dense:  # for a few rows, calling a module costs as much as its work
            features = layer.forward(features)
        hidden: Tensor = self.norm.forward(features.float())
        return hidden.relu()


class Head(nn.Linear):
    """Turns the core's output into the network's. A subclass may reshape or combine its outputs."""

    def preferences(self, outputs: Tensor) -> Tensor:
        """Reduce the outputs to what the best action follows from: [batch, spec.action_width]."""
        return outputs


class DuelingHead(Head):
    """Gives V + A - mean(A) (Wang et al. 2016, equation 9)."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__(width, 1 + actions)

    def forward(self, input: Tensor) -> Tensor:
        outputs = super().forward(input)
        value, advantage = outputs[:, :1], outputs[:, 1:]
        return value + advantage - advantage.mean(1, keepdim=True)


class Network(nn.Module):
    """Runs an encoder and a core, in bf16 where that is faster, under an fp32 head."""

    def __init__(
        self,
        spec: EnvSpec,
        config: NetworkConfig,
        make_head: Callable[[int], Head],
        device: torch.device = CPU,
    ) -> None:
        """`make_head` is given the width of the core's output."""
        super().__init__()
        self.device, self.dtype = device, body_dtype(config, spec, device)
        self.encoder = ObservationEncoder(spec, config)
        self.core = DenseCore(self.encoder.width, config)
        self.head = make_head(self.core.width)
        self.value_normalizer = ValueNormalizer() if config.scaling else None
        # Q starts near 0 and without an offset, or the first updates drown the input in biases.
        for layer in (*self.body_layers(), self.head):
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        self.head.weight.data *= 0.1
        self.to(device)

    def graphed(self, function: Callable[P, R]) -> Callable[P, R]:
        """Use CUDA graphs on a GPU, unless a user's encoder might branch on its inputs."""
        return function if self.encoder.user else graphed(function, self.device)

    @torch.no_grad()
    def track(self, observation: Tensors, rewards: Tensor | None = None) -> None:
        """Update the normalizers. Values stay as they were."""
        self.encoder.track(observation)
        if self.value_normalizer and rewards is not None:
            self.value_normalizer.track_for(rewards, self.head)

    def normalized(self, values: Tensor) -> Tensor:
        """Scale values for a loss, which should not grow with the size of the rewards."""
        return values / self.value_normalizer.unit if self.value_normalizer else values

    def inputs(self, observation: Tensors) -> list[Tensor]:
        """Prepare raw observations for `forward`. One result can feed several passes."""
        return self.encoder.read(observation, self.dtype)

    def body_precision(self) -> AbstractContextManager[object]:
        """Give the context that the encoder and the core run in."""
        is_bf16 = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16) if is_bf16 else nullcontext()

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.scaled_head(self.body(inputs))

    def body(self, inputs: list[Tensor]) -> Tensor:
        with self.body_precision():
            return self.core.forward(self.encoder.forward(inputs))

    def scaled_head(self, hidden: Tensor) -> Tensor:
        """Give the head's outputs. Values are in the units of the rewards."""
        outputs: Tensor = self.head.forward(hidden)
        return outputs * self.value_normalizer.unit if self.value_normalizer else outputs

    def outputs(self, observation: Tensors) -> Tensor:
        return self.forward(self.inputs(observation))

    def preferences(self, observation: Tensors) -> Tensor:
        """Give Q-values or logits for raw observations: [batch, actions]."""
        return self.head.preferences(self.outputs(observation))

    def frozen(self) -> Self:
        """Make the network inference-only, so that its weights are cast once, not in each pass."""
        for layer in self.body_layers():
            layer.to(self.dtype)
        return self.eval().requires_grad_(False)

    def copy_from(self, other: Self) -> None:
        torch._foreach_copy_([*self.state_dict().values()], [*other.state_dict().values()])

    def weights(self) -> Arrays:
        return weights_of(self)

    def load(self, weights: Arrays) -> None:
        load_weights(self, weights)

    def body_layers(self) -> list[nn.Linear | nn.Conv2d]:
        """Give the convolutions and the dense layers, but none of a user's encoder."""
        modules = (*self.encoder.fields.modules(), *self.core.dense)
        return [module for module in modules if isinstance(module, nn.Linear | nn.Conv2d)]


def weights_of(module: nn.Module) -> Arrays:
    """Copy the weights to the host: in fp32, except for the normalizers that need float64."""
    return {name: _on_host(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def _on_host(tensor: Tensor) -> Array:
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.to("cpu", dtype, copy=True).contiguous().numpy()
