"""A space as a list of its plain parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.types import Array

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True)
class Leaf:
    path: tuple[Any, ...]
    space: Space[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @cached_property
    def is_array(self) -> bool:
        """If not, as with Text, Gymnasium flattens it to one."""
        return isinstance(self.space, _ARRAYS)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ()) if self.is_array else (spaces.flatdim(self.space),)

    @cached_property
    def dtype(self) -> str:
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return "int64"
        return "uint8" if self.space.dtype == np.uint8 else "float32"

    @cached_property
    def counts(self) -> Array | None:
        """How many values each element can take. None unless it is one of the discrete spaces."""
        match self.space:
            case spaces.Discrete():
                return np.array([self.space.n], np.int64)
            case spaces.MultiDiscrete():
                return self.space.nvec.astype(np.int64).reshape(-1)
            case spaces.MultiBinary():
                return np.full(spaces.flatdim(self.space), 2)
        return None

    @cached_property
    def start(self) -> Array:
        """The first value of each element of a discrete space."""
        return np.reshape(getattr(self.space, "start", 0), -1).astype(np.int64)

    def pick(self, whole: Any) -> Any:
        for key in self.path:
            whole = whole[key]
        return whole

    def copy_from(self, whole: Any) -> Array:
        """A copy, since an environment may write its next observation over this one."""
        part = self.pick(whole)
        part = part if self.is_array else spaces.flatten(self.space, part)
        return np.array(part, self.dtype).reshape(self.shape)


def leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield Leaf(path, space)


def assemble(space: Space[Any], parts: Iterator[Any]) -> Any:
    """The inverse of `leaves`, for values."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts) for part in space)
    return next(parts)
