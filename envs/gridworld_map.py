"""A picture of a policy and its values on GridWorld."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.types import Array
from .gridworld import GOAL, MOVES, PIT, SIZE

_CELL = 72
_LOW, _HIGH = np.array([250, 240, 215]), np.array([110, 165, 215])
_ENDINGS = {GOAL: ("goal", (70, 170, 90)), PIT: ("pit", (200, 70, 60))}


def draw_map(actions: Array, values: Array) -> Image.Image:
    """Both are by state. A value of NaN, from a policy that has none, is left out."""
    picture = Image.new("RGB", (SIZE * _CELL,) * 2)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    shades = np.nan_to_num((values - values.min()) / (np.ptp(values) + 1e-9))
    for state, (row, column) in enumerate(np.ndindex(SIZE, SIZE)):
        left, top = column * _CELL, row * _CELL
        middle = left + _CELL // 2
        shade = tuple(int(level) for level in _LOW + shades[state] * (_HIGH - _LOW))
        label, colour = _ENDINGS.get((row, column), ("", shade))
        pen.rectangle((left, top, left + _CELL, top + _CELL), colour, outline="white", width=2)
        if not label:
            down, right = MOVES[actions[state]]
            _arrow(pen, complex(middle, top + 26), complex(right, down))
            label = "" if math.isnan(values[state]) else f"{values[state]:.2f}"
        pen.text((middle, top + 56), label, "black", font, anchor="mm")
    return picture


def _arrow(pen: ImageDraw.ImageDraw, centre: complex, direction: complex) -> None:
    corners = [centre + direction * corner for corner in (14, -10 + 9j, -4, -10 - 9j)]
    pen.polygon([(corner.real, corner.imag) for corner in corners], "black")
