"""The network, built to fit an environment's observations."""

from typing import Self

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .encoders import PictureEncoder, VectorEncoder, encoder_for
from .own_encoder import OwnEncoder
from .scaling import InputScale, ValueScale
from .types import Array, Arrays, EnvSpec

Tensors = dict[str, Tensor]

_MOST_HEAD_GROWTH = 2.0  # beyond it, the old unit was a guess, and its values are not worth keeping


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native there. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def body_dtype(config: NetworkConfig, spec: EnvSpec, device: torch.device) -> torch.dtype:
    pays = spec.has_pictures and not config.encoder and has_bf16(device)
    wanted = config.precision == "bf16" or (config.precision == "auto" and pays)
    return torch.bfloat16 if wanted else torch.float32


class Network(nn.Module):
    """A body, in bf16 where that pays, under an fp32 head."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._dtype = body_dtype(config, spec, device)
        self._dueling = config.dueling

        self.own = OwnEncoder(config.encoder, spec.seen) if config.encoder else None
        fields = {} if self.own else spec.seen
        self._encoder_of = {name: encoder_for(f, config) for name, f in fields.items()}
        self._scale_of = {
            name: InputScale(encoder.width)
            for name, encoder in self._encoder_of.items()
            if config.scaling and isinstance(encoder, VectorEncoder)
        }
        width = self.own.width if self.own else sum(e.width for e in self._encoder_of.values())
        dense: list[nn.Module] = []
        for hidden in config.hidden:
            dense += [nn.Linear(width, hidden), nn.ReLU(inplace=True)]
            width = hidden
        self.input_scales = nn.ModuleList(self._scale_of.values())
        self.encoders = nn.ModuleList(self._encoder_of.values())
        self.dense = nn.Sequential(*dense[:-1])
        self.norm = nn.LayerNorm(width) if config.layer_norm else nn.Identity()
        self.head = nn.Linear(width, spec.actions + config.dueling)
        self.value_scale = ValueScale() if config.scaling else None
        # Q starts near 0 and without an offset, or the first updates drown the input in biases.
        for layer in (*self.encoders.modules(), *self.dense, self.head):
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.zeros_(layer.bias)
        self.head.weight.data *= 0.1
        self.to(device)

    def calibrate(self, observation: Tensors) -> None:
        """Fit the scaling of pictures to a typical batch, once. It is part of the weights."""
        for name, encoder in self._encoder_of.items():
            if isinstance(encoder, PictureEncoder):
                encoder.calibrate(observation[name])

    @torch.no_grad()
    def track(self, observation: Tensors, rewards: Tensor | None = None) -> None:
        """Move the running scales on. Values stay as they were (van Hasselt et al. 2016)."""
        for name, scale in self._scale_of.items():
            scale.track(observation[name].flatten(1))
        if self.value_scale and rewards is not None:
            factor = self.value_scale.track(rewards).clamp(max=_MOST_HEAD_GROWTH)
            self.head.weight.mul_(factor)
            self.head.bias.mul_(factor)

    def in_own_units(self, values: Tensor) -> Tensor:
        """For a loss, which should not grow with the size of the rewards."""
        return values / self.value_scale.unit if self.value_scale else values

    def inputs(self, observation: Tensors) -> list[Tensor]:
        """Raw observations as the body reads them. One result can feed several passes."""
        if self.own:
            return self.own.read(observation)
        scaled = {name: s(observation[name].flatten(1)) for name, s in self._scale_of.items()}
        seen = observation | scaled
        return [encoder.read(seen[name], self._dtype) for name, encoder in self._encoder_of.items()]

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """Q-values in the units of the rewards, or a policy's logits: [batch, actions]."""
        if self._dtype == torch.bfloat16:
            with torch.autocast(self._device.type, torch.bfloat16):
                hidden = self._body(inputs).float()
        else:
            hidden = self._body(inputs)
        out: Tensor = self.head(self.norm(hidden).relu())
        out = dueling_q(out[:, :1], out[:, 1:]) if self._dueling else out
        return out * self.value_scale.unit if self.value_scale else out

    def frozen(self) -> Self:
        """For inference only: the body's weights are cast once, not in each pass."""
        for layer in (*self.encoders.modules(), *self.dense):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                layer.to(self._dtype)
        return self.eval().requires_grad_(False)

    def copy_from(self, other: Self) -> None:
        torch._foreach_copy_([*self.state_dict().values()], [*other.state_dict().values()])

    def weights(self) -> Arrays:
        """A copy on the host: in fp32, except for the scales that need float64."""
        return {name: _on_host(tensor) for name, tensor in self.state_dict().items()}

    def load(self, weights: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def _body(self, inputs: list[Tensor]) -> Tensor:
        if self.own:
            encoded = [self.own(inputs)]
        else:
            encoded = [encoder(x) for encoder, x in zip(self.encoders, inputs, strict=True)]
        hidden: Tensor = self.dense(torch.cat(encoded, 1) if len(encoded) > 1 else encoded[0])
        return hidden


def _on_host(tensor: Tensor) -> Array:
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.to("cpu", dtype, copy=True).contiguous().numpy()


def dueling_q(value: Tensor, advantage: Tensor) -> Tensor:
    """Wang et al. 2016, equation 9. value: [batch, 1]. advantage: [batch, actions]."""
    return value + advantage - advantage.mean(1, keepdim=True)
