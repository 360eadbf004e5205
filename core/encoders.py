"""From one field of an observation to a row of features."""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .pictures import pooling
from .types import Field

_LEAST_DEVIATION = 4.0  # in grey levels: a screen that hardly moves at first may do so later
_LEAST_DEVIATION_SHARE = 1 / 64  # the same, of the range of a picture that has other units
_FEWEST_PIXELS = 36  # on a side, for the 2015 convolutions
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MOST_CELLS = 64  # that the convolutions for small pictures leave
_MOST_CATEGORIES, _DIGIT = 2_048, 64


class PictureEncoder(nn.Module):
    """Convolutions, on pictures less their usual background.

    What moves in a game is a few pixels in thousands. Left in, the rest hides them for a long time.
    """

    background: Tensor
    gain: Tensor

    def __init__(self, field: Field, config: NetworkConfig) -> None:
        super().__init__()
        self._stacked = bool(field.stack)
        channels, *sides = shape = (field.stack, *field.shape) if field.stack else field.shape
        self._pooling = [pooling(side) for side in sides]
        self.register_buffer("background", torch.zeros(1, *shape))
        self.register_buffer("gain", torch.tensor(1 / 256 if field.dtype == "uint8" else 1.0))
        pooled = [side // factor for side, factor in zip(sides, self._pooling, strict=True)]
        self.first, *others = _convolutions(config, channels, *pooled)
        layers = [layer for other in others for layer in (nn.ReLU(inplace=True), other)]
        self.rest = nn.Sequential(*layers, nn.ReLU(inplace=True))
        with torch.no_grad():
            self.width: int = self(self.background).numel()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, raw: Tensor) -> None:
        """To numbers that bf16 holds exactly."""
        seen = (raw[:, -1] if self._stacked else raw).float()
        background = seen.mean(0)
        background = (
            background.bfloat16().float() if raw.is_floating_point() else background.round()
        )
        span = seen.max() - seen.min()
        least = _LEAST_DEVIATION if self._stacked else span * _LEAST_DEVIATION_SHARE
        deviation = (seen - background).std().clamp(min=least)
        self.background.copy_(background)
        self.gain.copy_(torch.where(deviation > 0, 2 ** -deviation.log2().round(), self.gain))

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        # Channels-last, in half the time that `contiguous` takes.
        pixels = torch.stack(raw.unbind(1), -1).to(dtype).permute(0, 3, 1, 2)
        return pixels.sub_(self.background.to(dtype))

    def forward(self, pixels: Tensor) -> Tensor:
        if max(self._pooling) > 1:
            pixels = nn.functional.avg_pool2d(pixels, self._pooling)
        first = self.first
        weight = first.weight * self.gain  # far fewer numbers to scale than the pixels
        features: Tensor = self.rest(
            nn.functional.conv2d(pixels, weight, first.bias, first.stride, first.padding)
        )
        return features.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this copies nothing


def _convolutions(config: NetworkConfig, channels: int, height: int, width: int) -> list[nn.Conv2d]:
    if config.convolutions is None and min(height, width) < _FEWEST_PIXELS:
        return _padded_convolutions(channels, height, width)
    layers = []
    for outputs, kernel, stride in config.convolutions or _NATURE:
        layers.append(nn.Conv2d(channels, outputs, kernel, stride))
        channels = outputs
    return layers


def _padded_convolutions(channels: int, height: int, width: int) -> list[nn.Conv2d]:
    layers = [nn.Conv2d(channels, 16, 3, padding=1)]
    while height * width > _MOST_CELLS:
        layers.append(nn.Conv2d(layers[-1].out_channels, 32, 3, 2, padding=1))
        height, width = math.ceil(height / 2), math.ceil(width / 2)
    return layers


class VectorEncoder(nn.Identity):
    def __init__(self, field: Field) -> None:
        super().__init__()
        self.width = math.prod(field.shape)

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        return raw.flatten(1).to(dtype)


class IndexEncoder(nn.Identity):
    """One-hot rows. With `digits`, an index of very many values is spelt out in base 64."""

    columns: Tensor
    places: Tensor
    sizes: Tensor
    offsets: Tensor

    def __init__(self, field: Field, digits: bool) -> None:
        super().__init__()
        parts = []
        for column, count in enumerate(field.categories or ()):
            place = 1
            while digits and count > _MOST_CATEGORIES and place * _DIGIT < count:
                parts.append((column, place, _DIGIT))
                place *= _DIGIT
            parts.append((column, place, -(-count // place)))
        columns, places, sizes = zip(*parts, strict=True)
        *offsets, self.width = accumulate(sizes, initial=0)
        self._spells = len(parts) > field.shape[0]
        tables = {"columns": columns, "places": places, "sizes": sizes, "offsets": offsets}
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        if self._spells:
            raw = raw[:, self.columns] // self.places % self.sizes
        return raw.new_zeros(raw.shape[0], self.width, dtype=dtype).scatter_(
            1, raw + self.offsets, 1
        )


def encoder_for(
    field: Field, config: NetworkConfig
) -> PictureEncoder | VectorEncoder | IndexEncoder:
    if field.is_picture:
        return PictureEncoder(field, config)
    return IndexEncoder(field, config.scaling) if field.categories else VectorEncoder(field)
