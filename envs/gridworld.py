"""Defines a 5x5 grid with a goal and a pit, small enough to solve exactly, and draws its maps."""

import math
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.types import Array

SIZE = 5
START, GOAL, PIT = (0, 0), (4, 4), (4, 2)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Lists the moves up, right, down and left, as (row, column)."""

_CELL_PIXELS = 48
_COLOURS = {".": (240, 240, 235), "G": (70, 170, 90), "P": (200, 70, 60), "A": (50, 100, 210)}
_CELL = 72
_LOW, _HIGH = np.array([250, 240, 215]), np.array([110, 165, 215])
_ENDINGS = {GOAL: ("goal", (70, 170, 90)), PIT: ("pit", (200, 70, 60))}


def state_of(cell: tuple[int, int]) -> int:
    return cell[0] * SIZE + cell[1]


ENDINGS = (state_of(GOAL), state_of(PIT))


def transition_matrix(slip: float) -> Array:
    """Give P[state, action, next state]. The goal and the pit lead only to themselves."""
    matrix = np.zeros((SIZE * SIZE, len(MOVES), SIZE * SIZE))
    for row, column, action, move in np.ndindex(SIZE, SIZE, len(MOVES), len(MOVES)):
        state = state_of((row, column))
        down, right = MOVES[move]
        cell = (min(max(row + down, 0), SIZE - 1), min(max(column + right, 0), SIZE - 1))
        chance = 1 - slip if move == action else slip / (len(MOVES) - 1)
        matrix[state, action, state if state in ENDINGS else state_of(cell)] += chance
    return matrix


class GridWorld(gymnasium.Env[int, int]):
    """Moves an agent on the grid. The observation is its cell, row * 5 + column."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, slip: float = 0.0, render_mode: str | None = None) -> None:
        if not 0 <= slip <= 1:
            raise ValueError(f"slip is a probability, so it cannot be {slip}")
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Discrete(SIZE * SIZE)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self.transitions = transition_matrix(slip)
        self.rewards = np.full(SIZE * SIZE, -1.0)
        """Holds the reward for entering each state."""
        self.rewards[list(ENDINGS)] = 4.0, -3.0
        self._state = state_of(START)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = state_of(START)
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        chances = self.transitions[self._state, action]
        self._state = int(self.np_random.choice(len(chances), p=chances))
        return self._state, float(self.rewards[self._state]), self._state in ENDINGS, False, {}

    def render(self) -> Any:
        marks = np.full((SIZE, SIZE), ".")
        marks[GOAL], marks[PIT] = "G", "P"
        marks.flat[self._state] = "A"
        if self.render_mode == "ansi":
            return "".join(" ".join(row) + "\n" for row in marks)
        if self.render_mode == "rgb_array":
            colours = np.array([[_COLOURS[mark] for mark in row] for row in marks], np.uint8)
            cell = np.pad(np.ones((_CELL_PIXELS - 2,) * 2, np.uint8), 1)
            return np.kron(colours, cell[:, :, None])
        return None


def draw_map(actions: Array, values: Array) -> Image.Image:
    """Draw each state's action and value. NaN, from a policy without values, is not shown."""
    image = Image.new("RGB", (SIZE * _CELL,) * 2)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(15)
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
    return image


def _arrow(pen: ImageDraw.ImageDraw, centre: complex, direction: complex) -> None:
    corners = [centre + direction * corner for corner in (14, -10 + 9j, -4, -10 - 9j)]
    pen.polygon([(corner.real, corner.imag) for corner in corners], "black")
