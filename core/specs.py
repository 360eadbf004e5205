"""Describes arrays: what an environment shows, what it accepts, and what is stored of it."""

import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from .errors import RefusedError
from .types import NUMPY, Array, Arrays, Library

MAX_COMBINATIONS = 4_096
"""The combinations of several discrete elements are numbered only up to this many."""
MASK = "$mask"
"""Names the field that says which actions are allowed: [batch, choices]. No network sees it."""


@dataclass(frozen=True)
class Field:
    """Describes one named array, without its batch axis."""

    shape: tuple[int, ...]
    dtype: str
    stack: int | None = None
    """If set, the field is an image and shows its last `stack` frames: [batch, stack, *shape]."""
    categories: tuple[int, ...] | None = None
    """If set, the field holds indices, each below its number here."""
    image: bool = False
    """If true, the field is a single image: [batch, channels, height, width]."""

    def __str__(self) -> str:
        kinds = f" with {list(self.categories)} choices" if self.categories else ""
        return f"{self.dtype} of shape {self.shape}{kinds}"

    @property
    def is_image(self) -> bool:
        return self.image or bool(self.stack)

    @property
    def nbytes(self) -> int:
        """Give the size of one frame of the field."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def discrete(count: int) -> Field:
    """Describe an action that is one of `count` choices."""
    return Field((), "int64", categories=(count,))


@dataclass(frozen=True)
class EnvSpec:
    """Describes an environment. A frame is what one step adds to all its observation's fields."""

    fields: dict[str, Field]
    action: Field
    """It is one number, or a row: an index for each of its `categories`, then continuous values."""

    @property
    def is_numbered(self) -> bool:
        return not self.action.shape

    @property
    def action_count(self) -> int:
        """Give the number of actions, if they are numbered."""
        (count,) = self.choices
        return count

    @property
    def choices(self) -> tuple[int, ...]:
        """Give the number of values of each discrete element of an action."""
        return self.action.categories or ()

    @property
    def continuous(self) -> int:
        """Give the number of continuous elements, each of which runs from -1 to 1."""
        return math.prod(self.action.shape) - len(self.choices)

    @property
    def action_width(self) -> int:
        """Give a policy's preferences in a row: one for each choice, then each continuous value."""
        return sum(self.choices) + self.continuous

    @cached_property
    def choice_columns(self) -> Array:
        """Give each discrete element's columns there, with its last repeated: [elements, most]."""
        sizes = np.array(self.choices, np.int64)[:, None]
        starts = sizes.cumsum(0) - sizes
        return np.asarray(starts + np.minimum(np.arange(sizes.max(initial=0)), sizes - 1))

    def best_actions(self, preferences: Any, library: Library = NUMPY) -> Any:
        """Take each discrete element's highest preference, and each continuous value as it is."""
        if self.is_numbered:
            return preferences.argmax(1)
        xp, parts = library.module, [preferences[:, sum(self.choices) :]]
        if self.choices:
            parts.insert(0, preferences[:, xp.asarray(self.choice_columns)].argmax(2))
        return xp.concatenate([library.cast(part, "float32") for part in parts], 1)

    @property
    def stack(self) -> int:
        """Give the number of frames that one observation spans."""
        return max(field.stack or 1 for field in self.fields.values())

    @property
    def has_images(self) -> bool:
        return any(field.is_image for field in self.fields.values())

    @property
    def network_fields(self) -> dict[str, Field]:
        """Give the fields that a network reads, which are all but the action mask."""
        return {name: field for name, field in self.fields.items() if name != MASK}

    @property
    def frame_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields.values())

    def idle_actions(self, observation: Arrays) -> Array:
        """Give each row the first action that it is allowed, with continuous values of 0."""
        preferences = np.zeros((len(next(iter(observation.values()))), self.action_width))
        preferences[:, : sum(self.choices)] = observation.get(MASK, 0)
        return np.asarray(self.best_actions(preferences))

    def check_is(self, expected: "EnvSpec", name: str, origin: str) -> None:
        """Refuse the environment called `name`, and say where it differs from what `origin` has."""
        ours, theirs = (spec.fields | {"the action": spec.action} for spec in (self, expected))
        for part in ours | theirs:
            if ours.get(part) != theirs.get(part):
                title = "the action mask" if part == MASK else part
                raise RefusedError(
                    f"{name} has other observations or actions than {origin}: {title} is "
                    f"{ours.get(part, 'missing')}, and not {theirs.get(part, 'missing')}"
                )

    def as_json(self) -> Any:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, tree: Any) -> Self:
        return TypeAdapter(cls).validate_python(tree)
