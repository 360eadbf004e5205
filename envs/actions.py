"""Numbers an environment's discrete actions from 0."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.errors import RefusedError
from ..core.types import Array
from .leaves import Leaf, assemble, leaves

MAX_COMBINATIONS = 4_096
MAX_ACTIONS = 1_000_000


class Actions:
    """Numbers each combination of an action's parts, with the last part varying fastest."""

    def __init__(self, space: Space[Any]) -> None:
        self.space, self._leaves = space, list(leaves(space))
        ranges = [_ranges(leaf) for leaf in self._leaves]
        starts, sizes = (np.concatenate(column) for column in zip(*ranges, strict=True))
        self.count = math.prod(sizes.tolist())
        if self.count > MAX_COMBINATIONS and not isinstance(space, spaces.Discrete):
            raise RefusedError(
                f"the actions {space} have {self.count:,} combinations, and the limit is "
                f"{MAX_COMBINATIONS:,}"
            )
        if self.count > MAX_ACTIONS:
            raise RefusedError(f"{space} has too many actions: the limit is {MAX_ACTIONS:,}")
        choices = np.indices(sizes.tolist()).reshape(len(sizes), -1).T
        self.table: Array = choices + starts
        """Holds the elements of each action: [actions, elements]."""
        self.mask_columns: Array = choices + np.cumsum(sizes) - sizes
        """Holds each element's column in a mask that lists every element's choices in turn."""
        self.mask_width = int(sizes.sum())

    def decode(self, numbers: Array) -> list[Any]:
        """Turn action numbers into the values that the environment takes."""
        if isinstance(self.space, spaces.Discrete):
            return list(self.table[numbers, 0].tolist())
        return [assemble(self.space, self._parts(row)) for row in self.table[numbers]]

    def _parts(self, row: Array) -> Any:
        for leaf in self._leaves:
            part, row = np.split(row, [math.prod(leaf.shape)])
            whole = isinstance(leaf.space, spaces.Discrete)
            yield int(part[0]) if whole else part.astype(leaf.space.dtype).reshape(leaf.shape)


def _ranges(leaf: Leaf) -> tuple[Array, Array]:
    """Give the first value of each element, and the number of values that it has."""
    space = leaf.space
    if leaf.counts is not None:
        return np.broadcast_to(leaf.start, leaf.counts.shape), leaf.counts
    if not isinstance(space, spaces.Box):
        raise RefusedError(f"Rollick needs discrete actions, and these are {space!r}")
    if np.issubdtype(space.low.dtype, np.floating) or not space.is_bounded():
        raise RefusedError(f"Rollick needs discrete actions, and {space} is continuous")
    low, high = (bound.astype(np.int64).reshape(-1) for bound in (space.low, space.high))
    return low, high - low + 1
