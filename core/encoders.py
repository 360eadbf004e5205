"""From one field of an observation to a row of features."""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn

from .config import NetworkConfig
from .shapes import convolution_layers, index_digits, pooling
from .types import Field

_LEAST_DEVIATION = 4.0  # in grey levels: a screen that hardly moves at first may do so later
_LEAST_DEVIATION_SHARE = 1 / 64  # the same, of the range of a picture that has other units


class PictureEncoder(nn.Module):
    """Convolutions, on pictures less their usual background.

    What moves in a game is a few pixels in thousands. Left in, the rest hides them for a long time.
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
        sizes = convolution_layers(config.convolutions, field)
        self.first, *others = (nn.Conv2d(*layer[:5]) for layer in sizes)
        layers = [layer for other in others for layer in (nn.ReLU(inplace=True), other)]
        self.rest = nn.Sequential(*layers, nn.ReLU(inplace=True))
        self.width = sizes[-1].outputs * math.prod(sizes[-1].sides)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, raw: Tensor) -> None:
        """Estimate the background and the gain, rounded for bytes so that bf16 holds them."""
        seen = (raw[:, -1] if self._stacked else raw).to(
            torch.float32 if self._bytes else torch.float64
        )
        background = seen.mean(0).round() if self._bytes else seen.mean(0)
        span = seen.max() - seen.min()
        least = _LEAST_DEVIATION if self._stacked else span * _LEAST_DEVIATION_SHARE
        deviation = (seen - background).std().clamp(min=least)
        self.background.copy_(background)
        self.gain.copy_(torch.where(deviation > 0, 2 ** -deviation.log2().round(), self.gain))

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        # Channels-last, in half the time that `contiguous` takes.
        pixels = torch.stack(raw.unbind(1), -1).permute(0, 3, 1, 2)
        if self._bytes:
            return pixels.to(dtype).sub_(self.background.to(dtype))
        return pixels.sub_(self.background).mul_(self.gain).to(dtype)  # the cast rounds, so is last

    def forward(self, pixels: Tensor) -> Tensor:
        if max(self._pooling) > 1:
            pixels = nn.functional.avg_pool2d(pixels, self._pooling)
        first = self.first
        # For bytes, the gain goes on the weights, which are far fewer than the pixels.
        weight = first.weight * self.gain if self._bytes else first.weight
        features: Tensor = self.rest(
            nn.functional.conv2d(pixels, weight, first.bias, first.stride, first.padding)
        )
        return features.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this copies nothing


class VectorEncoder(nn.Identity):
    def __init__(self, field: Field) -> None:
        super().__init__()
        self.width = math.prod(field.shape)

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        return raw.flatten(1).to(dtype)


class IndexEncoder(nn.Identity):
    """One-hot rows. With `digits`, an index of very many values is split into several."""

    columns: Tensor
    places: Tensor
    sizes: Tensor
    offsets: Tensor

    def __init__(self, field: Field, digits: bool) -> None:
        super().__init__()
        parts = index_digits(field.categories or (), digits)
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
