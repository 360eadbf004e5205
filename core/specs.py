"""Describes arrays: what an environment shows, what it accepts, and what is stored of it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

MASK = "$mask"
"""Names the field that says which actions are allowed: [batch, actions]. No network sees it."""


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

    @property
    def action_count(self) -> int:
        """Give the number of choices that a discrete action has."""
        (count,) = self.action.categories or ()
        return count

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

    def idle_actions(self, observation: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Give each row the first action that it is allowed."""
        if MASK in observation:
            return np.asarray(observation[MASK].argmax(1))
        return np.zeros(len(next(iter(observation.values()))), np.int64)

    def as_json(self) -> Any:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, tree: Any) -> Self:
        return TypeAdapter(cls).validate_python(tree)
