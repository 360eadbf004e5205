"""Works out the sizes of a network's layers without building them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.config.settings import NetworkConfig
from ..core.errors import RefusedError
from ..core.specs import EnvSpec, Field

IMPALA_STAGE_LAYERS = 5
"""A stage has one convolution before its max-pooling, and two residual blocks of two after it."""
_MAX_SIDE = 128
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_MIN_NATURE_SIDE = 36
_MAX_CELLS = 64  # a small image is convolved down to at most this many positions
_MAX_CATEGORIES, _DIGIT = 2_048, 64


class Layer(NamedTuple):
    """Describes a convolution. The first five fields are the arguments of `torch.nn.Conv2d`."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int
    sides: tuple[int, ...]
    """Holds the height and width of the layer's output."""


def pooling(side: int) -> int:
    """Give how many pixels along a side are averaged into one, before the convolutions."""
    return math.ceil(side / _MAX_SIDE)


def convolution_layers(config: NetworkConfig, field: Field) -> list[Layer]:
    """Give an image's convolutions: those that were chosen, or else some that fit its size."""
    height, width = field.shape[-2:]
    channels, sides = field.stack or field.shape[0], tuple(s // pooling(s) for s in (height, width))
    layers: list[Layer] = []

    def add(outputs: int, kernel: int, stride: int, padding: int = 0) -> None:
        nonlocal channels, sides
        if kernel > min(sides) + 2 * padding:
            raise RefusedError(
                f"network.convolutions: a kernel of {kernel} is wider than the {min(sides)} pixels "
                f"that are left of a {height}x{width} image"
            )
        sides = tuple((side + 2 * padding - kernel) // stride + 1 for side in sides)
        layers.append(Layer(channels, outputs, kernel, stride, padding, sides))
        channels = outputs

    if config.impala:
        for outputs in config.impala:
            add(outputs, 3, 1, padding=1)
            sides = tuple(math.ceil(side / 2) for side in sides)  # the stage's max-pooling
            for _ in range(IMPALA_STAGE_LAYERS - 1):
                add(outputs, 3, 1, padding=1)
    elif config.convolutions or min(sides) >= _MIN_NATURE_SIDE:
        for convolution in config.convolutions or _NATURE:
            add(*convolution)
    else:
        add(16, 3, 1, padding=1)
        while math.prod(sides) > _MAX_CELLS:
            add(32, 3, 2, padding=1)
    return layers


def check_convolutions(config: NetworkConfig, spec: EnvSpec) -> None:
    for name in ("convolutions", "impala"):
        if getattr(config, name) and not spec.has_images:
            raise RefusedError(f"network.{name} is set, and the observations hold no image")
    for field in spec.fields.values():
        if field.is_image:
            convolution_layers(config, field)


def index_digits(categories: Sequence[int], split: bool) -> list[tuple[int, int, int]]:
    """Give the column, the place value and the size of each one-hot digit of a row of indices.

    With `split`, an index of very many values becomes several digits of 64 values each.
    """
    digits = []
    for column, count in enumerate(categories):
        place = 1
        while split and count > _MAX_CATEGORIES and place * _DIGIT < count:
            digits.append((column, place, _DIGIT))
            place *= _DIGIT
        digits.append((column, place, -(-count // place)))
    return digits


def network_size(config: NetworkConfig, spec: EnvSpec) -> tuple[int, int]:
    """Count weights, and the activations of one row. A user's own encoder is left out."""
    fields = () if config.encoder else spec.network_fields.values()
    encoders = [_encoder_size(field, config) for field in fields]
    weights, activations, width = (sum(each[i] for each in encoders) for i in range(3))
    widths = (width, *config.hidden, spec.action_width)
    if units := getattr(config, "memory", 0):  # a GRU has three gates
        weights += 3 * units * (units + config.hidden[-1] + spec.action_width)
        activations += 8 * units + spec.action_width
    return weights + sum(a * b for a, b in pairwise(widths)), activations + sum(widths)


def _encoder_size(field: Field, config: NetworkConfig) -> tuple[int, int, int]:
    """Count the weights, the activations and the outputs of a field's encoder."""
    if field.categories:
        return 0, 0, sum(size for _, _, size in index_digits(field.categories, config.scaling))
    if not field.is_image:
        return 0, 0, math.prod(field.shape)
    layers = convolution_layers(config, field)
    weights = sum(layer.inputs * layer.outputs * layer.kernel**2 for layer in layers)
    outputs = [layer.outputs * math.prod(layer.sides) for layer in layers]
    return weights, math.prod(field.shape) * (field.stack or 1) + sum(outputs), outputs[-1]
