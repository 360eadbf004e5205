"""Encoders turn the fields of an observation into one row of features."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ..core.config.settings import NetworkConfig
from ..core.errors import RefusedError
from ..core.specs import EnvSpec, Field
from ..core.user_code import load, takes_no_arguments
from .normalizers import InputNormalizer
from .shapes import IMPALA_STAGE_LAYERS, convolution_layers, index_digits, pooling

Tensors = dict[str, Tensor]

_MIN_DEVIATION = 4.0  # in grey levels: a screen that hardly moves at first may do so later
_MIN_DEVIATION_SHARE = 1 / 64  # the same floor for other images, as a share of their range


class ResidualBlock(nn.Sequential):
    """Adds the result of two convolutions to its input. It starts as the identity."""

    def __init__(self, first: nn.Conv2d, second: nn.Conv2d) -> None:
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)
        for parameter in second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        residual = input
        for layer in self:
            residual = layer(residual)
        return input + residual


def _activated(convolutions: list[nn.Conv2d]) -> Iterator[nn.Module]:
    for convolution in convolutions:
        yield from (nn.ReLU(inplace=True), convolution)


def _impala(convolutions: list[nn.Conv2d]) -> Iterator[nn.Module]:
    """Give all that follows the first convolution (Espeholt et al. 2018, figure 3)."""
    for start in range(0, len(convolutions), IMPALA_STAGE_LAYERS):
        a, b, c, d, *next_stage = convolutions[start : start + IMPALA_STAGE_LAYERS]
        yield from (nn.MaxPool2d(3, 2, 1), ResidualBlock(a, b), ResidualBlock(c, d), *next_stage)


class ImageEncoder(nn.Module):
    """Runs convolutions over an image, after subtracting its usual background.

    What moves in a game is a few pixels in thousands. The background would slow learning.
    """

    background: Tensor
    gain: Tensor

    def __init__(self, field: Field, config: NetworkConfig) -> None:
        super().__init__()
        self._stacked = bool(field.stack)
        shape = (field.stack, *field.shape) if field.stack else field.shape
        self._pooling = [pooling(side) for side in shape[1:]]
        self._bytes = field.dtype == "uint8"
        precision = torch.float64 if field.dtype == "float64" else torch.float32
        self.register_buffer("background", torch.zeros(1, *shape, dtype=precision))
        self.register_buffer("gain", torch.tensor(1 / 256 if self._bytes else 1.0, dtype=precision))
        sizes = convolution_layers(config, field)
        self.first, *others = (nn.Conv2d(*layer[:5]) for layer in sizes)
        layers = _impala(others) if config.impala else _activated(others)
        self.rest = nn.Sequential(*layers, nn.ReLU(inplace=True))
        self.width = sizes[-1].outputs * math.prod(sizes[-1].sides)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, raw: Tensor) -> None:
        """Estimate the background and the gain, rounded for bytes so that bf16 holds them."""
        dtype = torch.float32 if self._bytes else torch.float64
        seen = (raw[:, -1] if self._stacked else raw).to(dtype)
        background = seen.mean(0).round() if self._bytes else seen.mean(0)
        span = seen.max() - seen.min()
        least = _MIN_DEVIATION if self._stacked else span * _MIN_DEVIATION_SHARE
        deviation = (seen - background).std().clamp(min=least)
        self.background.copy_(background)
        self.gain.copy_(torch.where(deviation > 0, 2 ** -deviation.log2().round(), self.gain))

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        # This makes it channels-last in half the time that `contiguous` takes.
        pixels = torch.stack(raw.unbind(1), -1).permute(0, 3, 1, 2)
        if self._bytes:
            return pixels.to(dtype).sub_(self.background.to(dtype))
        return pixels.sub_(self.background).mul_(self.gain).to(dtype)  # cast last, as it rounds

    def forward(self, pixels: Tensor) -> Tensor:
        if max(self._pooling) > 1:
            pixels = nn.functional.avg_pool2d(pixels, self._pooling)
        first = self.first
        # For bytes, the gain goes on the weights, which are far fewer than the pixels.
        weight = first.weight * self.gain if self._bytes else first.weight
        convolved = nn.functional.conv2d(pixels, weight, first.bias, first.stride, first.padding)
        features: Tensor = self.rest(convolved)
        return features.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this copies nothing


class VectorEncoder(nn.Identity):
    """Passes numbers on as one row."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.width = math.prod(field.shape)

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        return raw.flatten(1).to(dtype)


class IndexEncoder(nn.Identity):
    """Makes one-hot rows. With `digits`, an index of very many values is split into several."""

    columns: Tensor
    places: Tensor
    sizes: Tensor
    offsets: Tensor

    def __init__(self, field: Field, digits: bool) -> None:
        super().__init__()
        parts = index_digits(field.categories or (), digits)
        columns, places, sizes = zip(*parts, strict=True)
        *offsets, self.width = accumulate(sizes, initial=0)
        self._has_digits = len(parts) > field.shape[0]
        tables = {"columns": columns, "places": places, "sizes": sizes, "offsets": offsets}
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        if self._has_digits:
            raw = raw[:, self.columns] // self.places % self.sizes
        zeros = raw.new_zeros(raw.shape[0], self.width, dtype=dtype)
        return zeros.scatter_(1, raw + self.offsets, 1)


class UserEncoder(nn.Module):
    """Wraps a user's module, which gets floats: one tensor, or a dict of several parts.

    Indices are one-hot, images are channels-first, and those of bytes run from 0 to 1.
    """

    def __init__(self, reference: str, fields: dict[str, Field]) -> None:
        super().__init__()
        self._fields = fields
        self.one_hot = nn.ModuleList(
            IndexEncoder(field, digits=False) if field.categories else nn.Identity()
            for field in fields.values()
        )
        blank = {name: _blank(field) for name, field in fields.items()}
        seen = self.read(blank)
        boxes = [spaces.Box(-np.inf, np.inf, tuple(x.shape[1:])) for x in seen]
        space = spaces.Dict(list(zip(fields, boxes, strict=True))) if len(boxes) > 1 else boxes[0]
        factory = load(reference)
        self.module = factory() if takes_no_arguments(factory) else factory(space)
        if not isinstance(self.module, nn.Module):
            raise RefusedError(f"{reference} gave {self.module!r}, which is no torch.nn.Module")
        with torch.no_grad():
            self.width: int = self.eval()(seen).shape[1]
        self.train()

    def read(self, observation: dict[str, Tensor]) -> list[Tensor]:
        seen = []
        for (name, field), encoder in zip(self._fields.items(), self.one_hot, strict=True):
            raw = observation[name]
            if isinstance(encoder, IndexEncoder):
                seen.append(encoder.read(raw, torch.float32))
            else:
                seen.append(raw.float() / (255 if field.dtype == "uint8" else 1))
        return seen

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        whole = dict(zip(self._fields, inputs, strict=True)) if len(inputs) > 1 else inputs[0]
        features: Tensor = self.module(whole)
        return features.flatten(1)


def _blank(field: Field) -> Tensor:
    stack = (field.stack,) if field.stack else ()
    return torch.from_numpy(np.zeros((2, *stack, *field.shape), field.dtype))


class ObservationEncoder(nn.Module):
    """Joins the features of all an observation's fields, or gives those of the user's encoder."""

    def __init__(self, spec: EnvSpec, config: NetworkConfig) -> None:
        super().__init__()
        self.user = UserEncoder(config.encoder, spec.network_fields) if config.encoder else None
        own_fields = {} if self.user else spec.network_fields
        self._fields = {name: _encoder(field, config) for name, field in own_fields.items()}
        self._normalizers = {
            name: InputNormalizer(encoder.width)
            for name, encoder in self._fields.items()
            if config.scaling and isinstance(encoder, VectorEncoder)
        }
        self.normalizers = nn.ModuleList(self._normalizers.values())
        self.fields = nn.ModuleList(self._fields.values())
        self.width = self.user.width if self.user else sum(e.width for e in self._fields.values())

    def calibrate(self, observation: Tensors) -> None:
        """Fit the scaling of images to a typical batch, once. It is part of the weights."""
        for name, encoder in self._fields.items():
            if isinstance(encoder, ImageEncoder):
                encoder.calibrate(observation[name])

    def track(self, observation: Tensors) -> None:
        for name, normalizer in self._normalizers.items():
            normalizer.track(observation[name].flatten(1))

    def read(self, observation: Tensors, dtype: torch.dtype) -> list[Tensor]:
        if self.user:
            return self.user.read(observation)
        scaled = {
            name: n.forward(observation[name].flatten(1)) for name, n in self._normalizers.items()
        }
        seen = observation | scaled
        return [encoder.read(seen[name], dtype) for name, encoder in self._fields.items()]

    def forward(self, inputs: list[Tensor]) -> Tensor:
        if self.user:
            return self.user.forward(inputs)
        encoded = [each.forward(x) for each, x in zip(self._fields.values(), inputs, strict=True)]
        return torch.cat(encoded, 1) if len(encoded) > 1 else encoded[0]


def _encoder(field: Field, config: NetworkConfig) -> ImageEncoder | VectorEncoder | IndexEncoder:
    if field.is_image:
        return ImageEncoder(field, config)
    return IndexEncoder(field, config.scaling) if field.categories else VectorEncoder(field)
