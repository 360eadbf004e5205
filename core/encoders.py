"""From one field of an observation to a row of features."""

import math

import torch
from torch import Tensor, nn

from .types import Field

_LEAST_DEVIATION = 4.0  # in grey levels: a screen that hardly moves at first may do so later


class PictureEncoder(nn.Module):
    """The convolutions of Mnih et al. 2015, on pictures less their usual background.

    What moves in a game is a few pixels in thousands. Left in, the rest hides them for a long time.
    """

    background: Tensor
    gain: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        assert field.stack
        self.register_buffer("background", torch.zeros(1, field.stack, *field.shape))
        self.register_buffer("gain", torch.tensor(1 / 256))
        self.first = nn.Conv2d(field.stack, 32, 8, stride=4)
        self.rest = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(inplace=True),
        )
        with torch.no_grad():
            self.width: int = self(self.background).numel()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def calibrate(self, raw: Tensor) -> None:
        """Whole grey levels and a power of two, which bf16 holds exactly."""
        newest = raw[:, -1].float()
        background = newest.mean(0).round()
        deviation = (newest - background).std().clamp(min=_LEAST_DEVIATION)
        self.background.copy_(background)
        self.gain.copy_(2 ** -deviation.log2().round())

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        # Channels-last, in half the time that `contiguous` takes.
        pixels = torch.stack(raw.unbind(1), -1).to(dtype).permute(0, 3, 1, 2)
        return pixels.sub_(self.background.to(dtype))

    def forward(self, pixels: Tensor) -> Tensor:
        weight = self.first.weight * self.gain  # far fewer numbers to scale than the pixels
        features: Tensor = self.rest(
            nn.functional.conv2d(pixels, weight, self.first.bias, self.first.stride)
        )
        return features.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this copies nothing


class FlatEncoder(nn.Identity):
    """A vector as it is, or indices as one-hot rows."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self._categories = field.categories
        self.width = sum(field.categories) if field.categories else math.prod(field.shape)

    def calibrate(self, raw: Tensor) -> None:
        """Vectors are not scaled."""

    def read(self, raw: Tensor, dtype: torch.dtype) -> Tensor:
        if not self._categories:
            return raw.flatten(1).to(dtype)
        columns = zip(raw.unbind(1), self._categories, strict=True)
        return torch.cat([nn.functional.one_hot(x, count) for x, count in columns], 1).to(dtype)
