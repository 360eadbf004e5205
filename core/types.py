"""The values that pass between parts. All are plain host data, so any wiring can carry them."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

Array = NDArray[Any]

Arrays = dict[str, Array]
"""Named arrays. In an observation, each has a leading batch axis."""

State = dict[str, Any]
"""What a part needs to carry on: nested dicts of arrays and JSON values."""

BLANK = -1
"""The frame number of the zeros that pad a stack at the start of an episode."""

MASK = "$mask"
"""The field that says which actions are allowed: [batch, actions]. No network sees it."""


def select(arrays: Arrays, rows: Array | slice | tuple[Array, ...]) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def stack(moments: list[Arrays]) -> Arrays:
    return {name: np.stack([moment[name] for moment in moments]) for name in moments[0]}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@dataclass(frozen=True)
class Field:
    """One named array of an observation."""

    shape: tuple[int, ...]
    dtype: str
    stack: int | None = None
    """If set, the field is a picture and shows its last `stack` frames: [batch, stack, *shape]."""
    categories: tuple[int, ...] | None = None
    """If set, the field is a row of indices, each below its number here."""
    picture: bool = False
    """Whether the field is a single picture: [batch, channels, height, width]."""

    @property
    def is_picture(self) -> bool:
        return self.picture or bool(self.stack)

    @property
    def nbytes(self) -> int:
        """Of one frame."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class EnvSpec:
    """What an environment shows and accepts. A frame is what one step adds to all the fields."""

    fields: dict[str, Field]
    actions: int

    @property
    def stack(self) -> int:
        """The number of frames that one observation spans."""
        return max(field.stack or 1 for field in self.fields.values())

    @property
    def has_pictures(self) -> bool:
        return any(field.is_picture for field in self.fields.values())

    @property
    def seen(self) -> dict[str, Field]:
        """The fields that a network reads."""
        return {name: field for name, field in self.fields.items() if name != MASK}

    @property
    def frame_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields.values())

    def as_json(self) -> Any:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, tree: Any) -> Self:
        return TypeAdapter(cls).validate_python(tree)


@dataclass(frozen=True)
class EnvStep:
    """One step of a batch of environments. Those that ended have already been reset."""

    reached: Arrays
    """Where the actions led: at the end of an episode, its true last observation."""
    observation: Arrays
    """What to act on next: at the end of an episode, the first observation of a new one."""
    reward: Array
    terminated: Array
    truncated: Array
    life_lost: Array

    @property
    def ended(self) -> Array:
        return np.asarray(self.terminated | self.truncated)

    def row(self, index: int) -> "EnvStep":
        """As a batch of one."""
        rows = slice(index, index + 1)
        reached, observation, *columns = vars(self).values()
        return EnvStep(
            select(reached, rows), select(observation, rows), *(c[rows] for c in columns)
        )

    @classmethod
    def joined(cls, steps: Sequence[Self]) -> Self:
        reached, observation, *columns = zip(*(vars(step).values() for step in steps), strict=True)
        return cls(concatenate(reached), concatenate(observation), *map(np.concatenate, columns))


@dataclass(frozen=True)
class Chunk:
    """Transitions from one actor, with the frames that it has not sent before.

    An actor numbers its frames from 0. Transitions name their observations by those numbers, and
    may reach back into the actor's earlier chunks.
    """

    source: int
    frames: Arrays
    first_frame: int
    """The number of the first of `frames`."""
    keep_from: int
    """No later chunk refers to a frame below this number."""
    observation: Array
    """Frame numbers, oldest first: [transitions, stack]."""
    next_observation: Array
    action: Array
    reward: Array
    discount: Array
    priority: Array
    version: int
    """The version of the weights that acted."""

    def __len__(self) -> int:
        return len(self.action)


@dataclass(frozen=True)
class Sample:
    """A whole number of batches, end to end."""

    ids: Array
    """From the replay, what names each transition. From the queue, its time in its episode."""
    observation: Arrays
    action: Array
    reward: Array
    """The discounted sum over the transition's window."""
    discount: Array
    """The factor on the value of `next_observation`: 0 after a real ending."""
    next_observation: Arrays
    weight: Array
    """Importance weights, at most 1 in each batch."""
    progress: float
    """How far the run's schedules had come, from 0 to 1."""


@dataclass(frozen=True)
class Parcel:
    """All that one actor played with one version of the weights, in order of time."""

    source: int
    version: int
    steps: Sample


@dataclass(frozen=True)
class Snapshot:
    """The learner's weights after `version` updates."""

    version: int
    online: Arrays
    target: Arrays


@dataclass(frozen=True)
class ReplayStatus:
    env_steps: int
    samples: int
    size: int
    progress: float
    exhausted: bool
    """The step budget is in, and every sample that it pays for has been drawn."""


@dataclass(frozen=True)
class Segment:
    """The rows of one of the replay's rings that have ids from `first` to before `end`."""

    ring: str
    first: int
    end: int
    rows: Arrays
    keep_from: int = 0
    """The ring no longer holds any row below this id."""


@dataclass(frozen=True)
class StoreState:
    """The replay or the queue at one moment, with the rows that were not saved yet."""

    status: ReplayStatus
    state: State
    segments: list[Segment]
