"""The sizes that a picture passes through. No torch, so that a driver can check them."""

import math

from .config import Convolution
from .errors import RefusedError
from .types import EnvSpec

_MOST_PIXELS = 128  # on a side


def pooling(side: int) -> int:
    """How many pixels along a side are averaged into one, before the convolutions."""
    return math.ceil(side / _MOST_PIXELS)


def check_convolutions(convolutions: tuple[Convolution, ...], spec: EnvSpec) -> None:
    if not spec.has_pictures:
        raise RefusedError("network.convolutions is set, and the observations hold no picture")
    for sides in (field.shape[-2:] for field in spec.fields.values() if field.is_picture):
        side = min(side // pooling(side) for side in sides)
        for _, kernel, stride in convolutions:
            if kernel > side:
                raise RefusedError(
                    f"network.convolutions: a kernel of {kernel} is wider than the {side} pixels "
                    f"that are left of a {sides[0]}x{sides[1]} picture"
                )
            side = (side - kernel) // stride + 1
