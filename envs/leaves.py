"""Splits a nested space into its leaves, and reads and checks each leaf's values."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.errors import NotFiniteError, SpaceError
from ..core.types import Array

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FLOAT32_INTEGERS = 2**24  # float32 holds every whole number up to this
_FLOAT64_NOISE = 1e-13  # a range below this share of the value is only rounding
_NEGLIGIBLE_RANGE = 0.01  # an element may lose this much to rounding if others in its leaf vary


@dataclass(frozen=True)
class Leaf:
    """Describes one leaf of a space. It reads that part of a value, and refuses a misfit."""

    path: tuple[Any, ...]
    space: Space[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def title(self) -> str:
        return f"the observation's part {self.name!r}" if self.path else "the observation"

    @cached_property
    def is_array(self) -> bool:
        """Say whether the space holds arrays. Gymnasium flattens any other, such as Text."""
        return isinstance(self.space, _ARRAYS)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ()) if self.is_array else (spaces.flatdim(self.space),)

    @cached_property
    def is_index(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Give the type that the leaf's values must fit in."""
        if self.is_index:
            return np.dtype(np.int64)
        declared = self.space.dtype if self.is_array else None
        return np.dtype(np.float32 if declared is None or declared == np.float16 else declared)

    @cached_property
    def fits_float32(self) -> bool:
        """Say whether float32 holds each of the leaf's values exactly."""
        if not isinstance(self.space, spaces.Box) or np.can_cast(self.dtype, np.float32):
            return True
        low, high = float(self.space.low.min()), float(self.space.high.max())
        return self.dtype.kind != "f" and max(-low, high) <= _FLOAT32_INTEGERS

    @cached_property
    def counts(self) -> Array | None:
        """Give how many values each element can take, or None if the space is not discrete."""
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
        """Give the first value of each element of a discrete space."""
        return np.reshape(getattr(self.space, "start", 0), -1).astype(np.int64)

    def pick(self, whole: Any) -> Any:
        for key in self.path:
            whole = whole[key]
        return whole

    def copy_from(self, whole: Any) -> Array:
        """Copy this part in its own type, since an environment may write over it at its next step.

        Axes of length 1 may be missing or extra. Any other shape is refused, whatever its size.
        """
        try:
            part = self.pick(whole)
            part = np.array(part if self.is_array else spaces.flatten(self.space, part))
        except (LookupError, TypeError, ValueError) as error:
            problem = f"cannot read {self.title} from {reprlib.repr(whole)} as {self.space}"
            raise SpaceError(f"{problem}: {error!r}") from error
        if part.shape == self.shape:
            return np.asarray(part)
        if part.squeeze().shape != tuple(side for side in self.shape if side != 1):
            raise SpaceError(
                f"{self.title} has the shape {part.shape}, and its space, {self.space}, "
                f"has the shape {self.shape}"
            )
        return np.asarray(part.reshape(self.shape))

    def checked(self, given: Array) -> Array:
        """Cast a batch of copies to `dtype`. Checking whole batches keeps a step cheap."""
        values = given if given.dtype == self.dtype else self._cast(given)
        if self.counts is not None:
            indices = values.reshape(len(values), -1) - self.start
            if (outside := (indices < 0) | (indices >= self.counts)).any():
                raise self._outside(given[outside.any(1)][0])
        elif self.dtype.kind == "f" and not np.isfinite(values).all():
            where = f" in its part {self.name!r}" if self.path else ""
            raise NotFiniteError(f"an observation that is NaN or infinite{where}")
        return values

    def _cast(self, given: Array) -> Array:
        if given.dtype.kind not in "biufc":  # a row of a pandas table holds its numbers as objects
            try:
                given = given.astype(np.float64)
            except (TypeError, ValueError, OverflowError) as error:
                raise self._outside(reprlib.repr(given[0].tolist())) from error
        if given.dtype.kind == "c":
            raise self._outside(given[0])
        with np.errstate(over="ignore", invalid="ignore"):
            values = given.astype(self.dtype)
        if self.dtype.kind == "f":  # rounding is harmless, and overflow is not
            lost = np.isinf(values)
            lost = lost & np.isfinite(given) if lost.any() else lost
        else:
            lost = values != given
        if lost.any():
            raise SpaceError(
                f"{self.title} has the value {given[lost][0]}, which its space, {self.space}, "
                f"cannot hold in {self.dtype}. Correct the value, or the space's dtype"
            )
        return values

    def _outside(self, value: Any) -> SpaceError:
        return SpaceError(f"{self.title} {value} is not in {self.space}")


class RoundingCheck:
    """Refuses a float32 part whose values differ only where float32 cannot tell them apart.

    One rounded value is harmless, so this checks the range of the first few batches.
    """

    def __init__(self, leaf: Leaf) -> None:
        self._leaf = leaf
        self._low, self._high = np.full(leaf.shape, np.inf), np.full(leaf.shape, -np.inf)

    def add(self, given: Array) -> None:
        given = given.astype(np.float64)
        self._low = np.minimum(self._low, given.min(0))
        self._high = np.maximum(self._high, given.max(0))

    def conclude(self) -> None:
        low, high, leaf = self._low.ravel(), self._high.ravel(), self._leaf
        constant = low.astype(np.float32) == high.astype(np.float32)
        noise = _FLOAT64_NOISE * np.abs(high) if constant.all() else _NEGLIGIBLE_RANGE
        for element in np.flatnonzero(constant & (high - low > noise))[:1]:
            raise SpaceError(
                f"{leaf.title} has values from {low[element]} to {high[element]}, and its space, "
                f"{leaf.space}, rounds them all to one. Give the space dtype=np.float64"
            )


def leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield Leaf(path, space)


def assemble(space: Space[Any], parts: Iterator[Any]) -> Any:
    """Build a value of `space` from its parts, which come in the order of `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts) for part in space)
    return next(parts)


def unbatched(space: Space[Any], batch: Any) -> list[Any]:
    """Give the values in a `VectorEnv`'s batch. A list is taken to hold them already."""
    if isinstance(batch, list):
        return batch
    try:
        rows = zip(*(leaf.pick(batch) for leaf in leaves(space)), strict=True)
        return [assemble(space, iter(parts)) for parts in rows]
    except (LookupError, TypeError, ValueError) as error:
        raise SpaceError(f"{reprlib.repr(batch)} is no batch of {space}: {error!r}") from error
