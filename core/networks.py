"""The Q-network, built to fit an environment's observations."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .types import Arrays, EnvSpec, Field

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


class PixelConv(nn.Conv2d):
    """Reads pixels from 0 to 255 as 0 to 1, by scaling its few weights and not the many pixels."""

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(input, self.weight / 255, self.bias, self.stride)


class PictureEncoder(nn.Module):
    """The convolutions of Mnih et al. 2015."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        assert field.stack
        self.layers = nn.Sequential(
            PixelConv(field.stack, 32, 8, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(inplace=True),
        )
        with torch.no_grad():
            self.width: int = self.layers(torch.zeros(1, field.stack, *field.shape)).numel()
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.layers(pictures)
        return features.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this copies nothing


class FlatEncoder(nn.Identity):
    def __init__(self, field: Field) -> None:
        super().__init__()
        self.width = field.categories or math.prod(field.shape)


class QNetwork(nn.Module):
    """A body, in bf16 where that pays, under an fp32 head."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device) -> None:
        super().__init__()
        self._fields = spec.fields
        self._device = device
        self._dtype = body_dtype(config, spec, device)
        self._dueling = config.dueling

        encoders = [PictureEncoder(f) if f.stack else FlatEncoder(f) for f in spec.fields.values()]
        width = sum(encoder.width for encoder in encoders)
        dense: list[nn.Module] = []
        for hidden in config.hidden:
            dense += [nn.Linear(width, hidden), nn.ReLU(inplace=True)]
            width = hidden
        self.encoders = nn.ModuleList(encoders)
        self.dense = nn.Sequential(*dense[:-1])
        self.norm = nn.LayerNorm(width) if config.layer_norm else nn.Identity()
        self.head = nn.Linear(width, spec.actions + config.dueling)
        self.to(device)

    def inputs(self, observation: Tensors) -> list[Tensor]:
        """Raw observations as the body reads them. One result can feed several passes."""
        return [self._input(observation[name], field) for name, field in self._fields.items()]

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """Q-values: [batch, actions]."""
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

    @torch.no_grad()
    def copy_from(self, other: Self) -> None:
        for own, theirs in zip(self.parameters(), other.parameters(), strict=True):
            own.copy_(theirs)

    def weights(self) -> Arrays:
        """A copy on the host, in fp32."""
        return {
            name: tensor.to("cpu", torch.float32, copy=True).contiguous().numpy()
            for name, tensor in self.state_dict().items()
        }

    def load(self, weights: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def _input(self, raw: Tensor, field: Field) -> Tensor:
        if field.stack:
            # Channels-last, in half the time that `contiguous` takes.
            return torch.stack(raw.unbind(1), -1).to(self._dtype).permute(0, 3, 1, 2)
        if field.categories:
            return nn.functional.one_hot(raw, field.categories).float()
        return raw.flatten(1).float()


def dueling_q(value: Tensor, advantage: Tensor) -> Tensor:
    """Wang et al. 2016, equation 9. value: [batch, 1]. advantage: [batch, actions]."""
    return value + advantage - advantage.mean(1, keepdim=True)
