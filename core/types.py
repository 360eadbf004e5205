"""Defines the values that pass between parts. All are host data, so any backend can carry them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")

Array = NDArray[Any]

Arrays = dict[str, Array]
"""Holds named arrays. In an observation, each has a leading batch axis."""

State = dict[str, Any]
"""Holds what a part needs to resume: nested dicts of arrays and JSON values."""

BLANK = -1
"""This frame number stands for the zeros that pad a stack at the start of an episode."""


@dataclass(frozen=True)
class Library:
    """Holds NumPy or torch, with its function for casting to a named dtype."""

    module: Any
    cast: Callable[[Any, str], Any]


NUMPY = Library(np, lambda array, dtype: array.astype(dtype, copy=False))


def map_arrays(function: Callable[..., Any], *trees: T) -> T:
    """Apply a function to the matching arrays of dicts or dataclasses that have the same form."""
    first: Any = trees[0]
    if isinstance(first, dict):
        dicts: Any = trees
        return cast(T, {key: map_arrays(function, *[d[key] for d in dicts]) for key in first})
    if not isinstance(first, np.ndarray) and is_dataclass(first):
        return cast(T, cast(Any, type(first))(**map_arrays(function, *map(vars, trees))))
    return cast(T, function(*trees))


def objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def select(arrays: Arrays, rows: Array | slice | tuple[Array, ...]) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def stack(steps: Sequence[Arrays]) -> Arrays:
    return map_arrays(lambda *arrays: np.stack(arrays), *steps)


def concatenate(batches: Sequence[T]) -> T:
    return map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


@dataclass(frozen=True)
class EnvStep:
    """Holds one step of a batch of environments. Those that ended have already been reset."""

    reached: Arrays
    """Holds where the actions led. At the end of an episode, that is its true last observation."""
    observation: Arrays
    """Holds what to act on next. At the end of an episode, that is the next episode's start."""
    reward: Array
    terminated: Array
    truncated: Array
    life_lost: Array
    skipped: Array
    """Marks the rows that took no step, and only began an episode. They count as truncated."""
    info: Array
    """Holds an object for each row, in which `metrics_in` finds the episode's metrics so far."""

    @classmethod
    def beginning(cls, before: Arrays, observation: Arrays) -> Self:
        """Give a skipped step for one environment, which last showed `before`."""
        no, yes = np.zeros(1, bool), np.ones(1, bool)
        return cls(before, observation, np.zeros(1), no, yes, no, yes, objects([None]))

    @property
    def ended(self) -> Array:
        return np.asarray(self.terminated | self.truncated)

    def row(self, index: int) -> "EnvStep":
        """Give one environment's step, as a batch of one."""
        reached, observation, *columns = vars(self).values()
        rows = slice(index, index + 1)
        sliced = (column[rows] for column in columns)
        return EnvStep(select(reached, rows), select(observation, rows), *sliced)


@dataclass(frozen=True)
class Transitions(Generic[T]):
    """Holds a batch of transitions: as NumPy arrays on the host, or as tensors in the learner."""

    observation: dict[str, T]
    action: T
    reward: T
    """Holds the discounted sum of the rewards in the transition's n-step window."""
    discount: T
    """Multiplies the value of `next_observation`. It is 0 after termination."""
    next_observation: dict[str, T]
    importance: T
    """Holds the importance weights, which are at most 1 in each batch."""
    extras: dict[str, T]
    """Holds whatever else the agent stores with each step, such as a log-probability."""

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> Self:
        """Build a batch from columns. Those that are not fields of this class become extras."""
        extras = columns.copy()
        own = {name: extras.pop(name) for name in cls.__annotations__ if name != "extras"}
        return cls(**own, extras=extras)

    def map(self, function: Callable[[T], U]) -> "Transitions[U]":
        return cast("Transitions[U]", map_arrays(function, self))

    def rows(self, rows: Any) -> "Transitions[T]":
        """Give some of the steps, without their extras."""
        return replace(self, extras={}).map(lambda column: cast(Any, column)[rows])

    def __len__(self) -> int:
        return len(cast(Array, self.reward))


@dataclass(frozen=True)
class Chunk:
    """Carries transitions from one actor to the replay, with the frames that are new.

    An actor numbers its frames from 0. The columns `observation` and `next_observation` hold those
    numbers, [transitions, stack], and may reach back into the actor's earlier chunks.
    """

    source: int
    version: int
    """This version of the weights chose the actions."""
    columns: Arrays
    priority: Array
    frames: Arrays
    first_frame: int
    """The first of `frames` has this number."""
    keep_from: int
    """No later chunk refers to a frame below this number."""
    stream: int = 0
    """Where an actor's environments keep their own paces, each numbers its frames by itself."""
    steps: int | None = None
    """This many steps were played. It is set if the rows are not one for each step."""


@dataclass(frozen=True)
class Trajectory:
    """Carries what one actor played with one version of the weights, in order of time."""

    source: int
    version: int
    transitions: Transitions[Array]


@dataclass(frozen=True)
class Sample:
    """Carries a whole number of batches to the learner, concatenated."""

    transitions: Transitions[Array]
    progress: float = 0.0
    """Says how far the run's schedules had come, from 0 to 1."""
    ids: Array | None = None
    """Holds the replay's key for each transition, which `update_priorities` takes."""


@dataclass(frozen=True)
class Snapshot:
    """Holds the learner's weights after `version` updates."""

    version: int
    online: Arrays
    target: Arrays
    averaged: Arrays | None = None
    """Holds an average of `online` over recent updates, if the learner keeps one."""

    def for_evaluation(self) -> "Snapshot":
        """Give the weights that are scored and saved as a policy."""
        return Snapshot(self.version, self.averaged or self.online, {})


class EnvCall(NamedTuple):
    """Asks each training environment to run one of its methods."""

    method: str
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class StoreStatus:
    """Says how far the replay or the queue has come. Its count of steps is the run's."""

    env_steps: int = 0
    samples: int = 0
    size: int = 0
    progress: float = 0.0
    exhausted: bool = False
    """If true, the step budget is spent, and every sample that it allows has been drawn."""


@dataclass(frozen=True)
class Segment:
    """Holds the rows of one of the replay's rings that have ids from `first` to before `end`."""

    ring: str
    first: int
    end: int
    rows: Arrays
    keep_from: int = 0
    """The ring no longer holds any row below this id."""


@dataclass(frozen=True)
class StoreState:
    """Holds the replay or the queue at one moment, with the rows that were not saved yet."""

    status: StoreStatus
    state: State
    segments: list[Segment]
