"""Turns an agent's actions into the values that an environment takes.

The arithmetic works on NumPy arrays and on torch tensors alike, so an exported model does the same.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.errors import RefusedError
from ..core.specs import MAX_COMBINATIONS, Field, discrete
from ..core.types import NUMPY, Array, Library
from .leaves import Leaf, assemble, leaves

MAX_ACTIONS = 1_000_000
_NO_BOUND = 1e18  # many environments give their type's largest number for a bound that they lack
_STEEPNESS = 6.0  # without a bound, an element reaches sinh(6) / 2, which is about 100


class Actions(ABC):
    """Reads an action space as a row of elements, in the order of its leaves."""

    field: Field
    """Describes an action as the agent gives it."""
    dtype = "int64"
    """This type holds the value of every element."""

    def __init__(self, space: Space[Any]) -> None:
        self.space, self._leaves = space, list(leaves(space))
        ranges = [_ranges(leaf) for leaf in self._leaves if not _is_continuous(leaf)]
        self._starts, self.sizes = _joined(ranges, np.int64)
        self.mask_width = int(self.sizes.sum())
        """The entries in a mask that lists every discrete element's choices in turn."""
        if self.mask_width > MAX_ACTIONS:
            raise RefusedError(f"{space} has too many actions: the limit is {MAX_ACTIONS:,}")

    @abstractmethod
    def elements(self, actions: Any, library: Library = NUMPY) -> Any:
        """Give the values in the environment's units: [batch, elements]."""

    @abstractmethod
    def preferences_for(self, elements: Array) -> Array:
        """Give 1 for each choice that `elements` take, and 0 elsewhere: [batch, action_width]."""

    def decode(self, actions: Array) -> list[Any]:
        rows = self.elements(actions)
        if isinstance(self.space, spaces.Discrete):
            return list(rows[:, 0].tolist())
        if isinstance(self.space, spaces.Box) and self.space.shape:
            return list(rows.astype(self.space.dtype).reshape(-1, *self.space.shape))
        return [assemble(self.space, self._parts(row)) for row in rows]

    def _parts(self, row: Array) -> Iterator[Any]:
        for leaf in self._leaves:
            part, row = np.split(row, [math.prod(leaf.shape)])
            whole = isinstance(leaf.space, spaces.Discrete)
            yield int(part[0]) if whole else part.astype(leaf.space.dtype).reshape(leaf.shape)


class NumberedActions(Actions):
    """Numbers each combination of the elements from 0, with the last element varying fastest."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__(space)
        choices = np.indices(self.sizes.tolist()).reshape(len(self.sizes), -1).T
        self._table, self.field = choices + self._starts, discrete(len(choices))
        self.mask_columns: Array = choices + np.cumsum(self.sizes) - self.sizes
        """Holds the column of each action's elements, in a mask of `mask_width`."""

    def elements(self, actions: Any, library: Library = NUMPY) -> Any:
        return library.module.asarray(self._table)[actions]

    def preferences_for(self, elements: Array) -> Array:
        return np.asarray((elements[:, None] == self._table).all(2))


class FactoredActions(Actions):
    """Takes a row: an index for each discrete element, then -1 to 1 for each continuous one."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__(space)
        boxes: list[Any] = [leaf.space for leaf in self._leaves if _is_continuous(leaf)]
        self._low, self._high = _joined([(box.low, box.high) for box in boxes], np.float64)
        kinds = [
            _is_continuous(leaf) for leaf in self._leaves for _ in range(math.prod(leaf.shape))
        ]
        self._order = np.argsort(np.argsort(kinds, kind="stable"))
        self.field = Field((len(kinds),), "float32", categories=tuple(self.sizes.tolist()) or None)
        if boxes:  # an index beside them needs more than float16
            types = [box.dtype for box in boxes] + [np.float32] * bool(len(self.sizes))
            self.dtype = np.result_type(*types).name
        has_low, has_high = self._low > -_NO_BOUND, self._high < _NO_BOUND
        low, high = np.where(has_low, self._low, 0), np.where(has_high, self._high, 0)
        self._radius = (has_low & has_high) * (high - low) / 2
        self._origin = np.where(has_low, low, high) + self._radius
        self._is_free = (~has_low & ~has_high).astype(np.float64)
        self._open_side = has_low.astype(np.float64) - has_high  # 1 is above, and -1 is below
        self._is_bounded = bool((has_low & has_high).all())

    def elements(self, actions: Any, library: Library = NUMPY) -> Any:
        xp, count = library.module, len(self.sizes)
        if not len(self._low):
            return library.cast(actions, "int64") + xp.asarray(self._starts)
        actions = library.cast(actions, "float64")
        values = self._in_units(actions[:, count:], xp)
        if not count:
            return values
        indices = actions[:, :count] + xp.asarray(self._starts.astype(np.float64))
        return xp.concatenate([indices, values], 1)[:, xp.asarray(self._order)]

    def preferences_for(self, elements: Array) -> Array:
        count = len(self.sizes)
        indices = elements[:, np.argsort(self._order)[:count]].astype(np.int64) - self._starts
        preferences = np.zeros((len(elements), self.mask_width + len(self._low)))
        np.put_along_axis(preferences, indices + self.sizes.cumsum() - self.sizes, 1, 1)
        return preferences

    def _in_units(self, shares: Any, xp: Any) -> Any:
        """Map -1 to 1 linearly between two bounds, and ever more steeply towards a missing one."""
        shares = shares.clip(-1.0, 1.0)
        values = xp.asarray(self._origin) + xp.asarray(self._radius) * shares
        if not self._is_bounded:
            side = xp.asarray(self._open_side)
            from_bound = (side * shares + 1) / 2
            reach = xp.asarray(self._is_free) * shares + side * from_bound * from_bound
            values = values + (xp.exp(_STEEPNESS * reach) - xp.exp(-_STEEPNESS * reach)) / 4
        return xp.minimum(xp.maximum(values, xp.asarray(self._low)), xp.asarray(self._high))


def read_actions(space: Space[Any], factored: bool = False) -> Actions:
    """Number the actions if that can be done, unless they are to be `factored`."""
    if isinstance(space, spaces.Discrete):
        return NumberedActions(space)
    actions = FactoredActions(space)
    is_discrete = actions.field.shape == (len(actions.sizes),)
    if not math.prod(actions.field.shape):
        raise RefusedError(f"the actions, {space}, hold nothing")
    if is_discrete and not factored and math.prod(actions.sizes.tolist()) <= MAX_COMBINATIONS:
        return NumberedActions(space)
    return actions


def _is_continuous(leaf: Leaf) -> bool:
    return isinstance(leaf.space, spaces.Box) and leaf.space.low.dtype.kind == "f"


def _joined(pairs: list[tuple[Array, Array]], dtype: type) -> tuple[Array, Array]:
    first, second = (np.concatenate([[], *(pair[i].ravel() for pair in pairs)]) for i in (0, 1))
    return first.astype(dtype), second.astype(dtype)


def _ranges(leaf: Leaf) -> tuple[Array, Array]:
    """Give the first value of each discrete element, and the number of values that it has."""
    space = leaf.space
    if leaf.counts is not None:
        return np.broadcast_to(leaf.start, leaf.counts.shape), leaf.counts
    if not isinstance(space, spaces.Box):
        raise RefusedError(f"Rollick needs discrete or continuous actions, and these are {space!r}")
    if not space.is_bounded():
        raise RefusedError(f"{space} has whole numbers without a bound. Give it bounds, or floats")
    low, high = (bound.astype(np.float64) for bound in (space.low, space.high))
    return low, np.minimum(high - low + 1, MAX_ACTIONS + 1)
