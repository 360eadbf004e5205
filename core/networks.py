"""The network, built to fit an environment's observations."""

from typing import Self

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .encoders import FlatEncoder, PictureEncoder
from .types import Arrays, EnvSpec

Tensors = dict[str, Tensor]


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native there. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def body_dtype(config: NetworkConfig, spec: EnvSpec, device: torch.device) -> torch.dtype:
    pays = spec.has_pictures and has_bf16(device)
    wanted = config.precision == "bf16" or (config.precision == "auto" and pays)
    return torch.bfloat16 if wanted else torch.float32


class Network(nn.Module):
    """A body, in bf16 where that pays, under an fp32 head."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._dtype = body_dtype(config, spec, device)
        self._dueling = config.dueling

        self._encoder_of = {
            name: PictureEncoder(field) if field.stack else FlatEncoder(field)
            for name, field in spec.fields.items()
        }
        width = sum(encoder.width for encoder in self._encoder_of.values())
        dense: list[nn.Module] = []
        for hidden in config.hidden:
            dense += [nn.Linear(width, hidden), nn.ReLU(inplace=True)]
            width = hidden
        self.encoders = nn.ModuleList(self._encoder_of.values())
        self.dense = nn.Sequential(*dense[:-1])
        self.norm = nn.LayerNorm(width) if config.layer_norm else nn.Identity()
        self.head = nn.Linear(width, spec.actions + config.dueling)
        # Q starts near 0 and without an offset, or the first updates drown the input in biases.
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.zeros_(layer.bias)
        self.head.weight.data *= 0.1
        self.to(device)

    def calibrate(self, observation: Tensors) -> None:
        """Fit the scaling of the inputs to a typical batch. It is part of the weights."""
        for name, encoder in self._encoder_of.items():
            encoder.calibrate(observation[name])

    def inputs(self, observation: Tensors) -> list[Tensor]:
        """Raw observations as the body reads them. One result can feed several passes."""
        return [e.read(observation[name], self._dtype) for name, e in self._encoder_of.items()]

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """Q-values, or a policy's logits: [batch, actions]."""
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            encoded = [encoder(x) for encoder, x in zip(self.encoders, inputs, strict=True)]
            hidden = self.dense(torch.cat(encoded, 1) if len(encoded) > 1 else encoded[0])
        out: Tensor = self.head(self.norm(hidden.float()).relu())
        return dueling_q(out[:, :1], out[:, 1:]) if self._dueling else out

    def frozen(self) -> Self:
        """For inference only: the body's weights are cast once, not in each pass."""
        self.encoders.to(self._dtype)
        self.dense.to(self._dtype)
        return self.requires_grad_(False)

    def copy_from(self, other: Self) -> None:
        self.load_state_dict(other.state_dict())

    def weights(self) -> Arrays:
        """A copy on the host, in fp32."""
        return {
            name: tensor.to("cpu", torch.float32, copy=True).contiguous().numpy()
            for name, tensor in self.state_dict().items()
        }

    def load(self, weights: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def dueling_q(value: Tensor, advantage: Tensor) -> Tensor:
    """Wang et al. 2016, equation 9. value: [batch, 1]. advantage: [batch, actions]."""
    return value + advantage - advantage.mean(1, keepdim=True)
