"""A Gymnasium observation as Rollick's named arrays.

`arrange` works on NumPy arrays and on torch tensors alike, so an exported model does just the same.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.config import EnvConfig
from ..core.errors import RefusedError
from ..core.types import MASK, Array, EnvSpec, Field
from .actions import Actions
from .leaves import Leaf, leaves

MASK_KEY = "action_mask"
_STATE = "state"
_LEAST_SIDE, _LEAST_GREY_SIDE = 3, 16  # with less, it is a table of numbers and no picture


@dataclass(frozen=True)
class Library:
    """NumPy or torch."""

    module: Any
    cast: Callable[[Any, str], Any]


NUMPY = Library(np, lambda array, dtype: array.astype(dtype, copy=False))


class SpaceAdapter:
    """Each part of the observation is a field: a picture, a row of indices or an array of floats.

    With `env.flatten`, all are joined in one row: of indices if all are discrete, else of floats.
    """

    def __init__(
        self, observations: Space[Any], actions: Space[Any], config: EnvConfig, name: str = _STATE
    ) -> None:
        """`name` is the field's, if the observation has no parts."""
        self.space, self.actions = observations, Actions(actions)
        self.leaves = [leaf for leaf in leaves(observations) if math.prod(_checked(leaf).shape)]
        if not self.leaves:
            raise RefusedError(f"the observations, {observations}, hold nothing")
        self._flatten, self._masked = config.flatten, bool(config.action_masks)
        self._mask_parts = [i for i, leaf in enumerate(self.leaves) if leaf.path[:1] == (MASK_KEY,)]
        self.mask_is_observed = bool(self._mask_parts)
        self.mask_is_in_info = self._masked and not self.mask_is_observed
        self._names = [leaf.name or name for leaf in self.leaves]
        self._own_fields = [_field(leaf) for leaf in self.leaves]
        fields = dict(zip(self._names, self._own_fields, strict=True))
        self._fields = {_STATE: _flat_field(self.leaves)} if self._flatten else fields
        mask = {MASK: Field((self.actions.count,), "bool")} if self._masked else {}
        self.spec = EnvSpec(self._fields | mask, self.actions.count)

    def row(self, observation: Any, info: Mapping[str, Any]) -> list[Array]:
        """The parts of one observation, and then any mask from `info`, with an entry an action."""
        try:
            parts = [leaf.copy_from(observation) for leaf in self.leaves]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the observation {observation!r} is not in {self.space}") from error
        if self.mask_is_in_info:
            parts.append(self._mask_of(info.get(MASK_KEY)))
        return parts

    def batch(self, rows: Sequence[list[Array]]) -> dict[str, Array]:
        parts = [np.array(column) for column in zip(*rows, strict=True)]
        for leaf, part in zip(self.leaves, parts, strict=False):
            if leaf.counts is not None:
                indices = part.reshape(len(part), -1) - leaf.start
                if (outside := ((indices < 0) | (indices >= leaf.counts)).any(1)).any():
                    raise ValueError(f"the observation {part[outside][0]} is not in {leaf.space}")
        return self.arrange(parts, NUMPY)

    def arrange(self, parts: Sequence[Any], library: Library) -> dict[str, Any]:
        """`parts` is as `row` gives, each with a batch axis."""
        if self._flatten:
            fields = {_STATE: self._joined(parts, library)}
        else:
            columns = zip(self._names, self.leaves, self._own_fields, parts, strict=False)
            fields = {name: _arranged(leaf, f, part, library) for name, leaf, f, part in columns}
        if self._masked:
            if self.mask_is_in_info:
                mask = parts[-1] != 0
            else:
                masks = (parts[i] for i in self._mask_parts)
                flat = [each.reshape(-1, math.prod(each.shape[1:])) != 0 for each in masks]
                mask = self._by_action(library.module.concatenate(flat, 1), library)
            # One that allows nothing, as many do once the episode is over, allows everything.
            fields[MASK] = mask | ~mask.any(1)[:, None]
        return fields

    def _joined(self, parts: Sequence[Any], library: Library) -> Any:
        xp, field, columns = library.module, self._fields[_STATE], []
        for leaf, part in zip(self.leaves, parts, strict=False):
            row = part.reshape(-1, math.prod(leaf.shape))
            if leaf.dtype == "int64":
                row = row - xp.asarray(leaf.start)
                if leaf.counts is not None and not field.categories:
                    hot = [
                        row[:, i, None] == xp.arange(n) for i, n in enumerate(leaf.counts.tolist())
                    ]
                    row = xp.concatenate(hot, 1)
            columns.append(library.cast(row, field.dtype))
        return xp.concatenate(columns, 1)

    def _mask_of(self, given: Any) -> Array:
        if given is None:  # as at the end of an episode
            return np.ones(self.actions.count, bool)
        pieces = list(given.values()) if isinstance(given, Mapping) else given
        by_element = isinstance(pieces, tuple | list) and np.ndim(pieces[0]) > 0
        flat = np.concatenate([np.ravel(piece) for piece in pieces]) if by_element else pieces
        return np.asarray(self._by_action(np.reshape(flat, (1, -1)) != 0, NUMPY)[0])

    def _by_action(self, mask: Any, library: Library) -> Any:
        """From an entry for each choice of each element, or for each action already."""
        actions = self.actions
        if mask.shape[1] == actions.mask_width and actions.table.shape[1] > 1:
            mask = mask[:, library.module.asarray(actions.mask_columns)].all(2)
        elif mask.shape[1] != actions.count:
            raise ValueError(f"{MASK_KEY} has {mask.shape[1]} entries, for actions {actions.space}")
        return mask


def _checked(leaf: Leaf) -> Leaf:
    if not leaf.space.is_np_flattenable:
        raise RefusedError(f"Rollick needs observations of a fixed size, and {leaf.space} has none")
    return leaf


def _flat_field(parts: list[Leaf]) -> Field:
    counts = [leaf.counts for leaf in parts if leaf.counts is not None]
    if len(counts) < len(parts):
        return Field((sum(spaces.flatdim(leaf.space) for leaf in parts),), "float32")
    categories = tuple(np.concatenate(counts).tolist())
    return Field((len(categories),), "int64", categories=categories)


def _field(leaf: Leaf) -> Field:
    if leaf.dtype == "int64":
        return _flat_field([leaf])
    shape = leaf.shape
    if len(shape) == 2 and min(shape) >= _LEAST_GREY_SIDE:
        return Field((1, *shape), leaf.dtype, picture=True)
    if len(shape) in (3, 4):
        sides = shape[-3:-1] if _has_channels_last(shape) else shape[-2:]
        if min(sides) >= _LEAST_SIDE:
            return Field((math.prod(shape) // math.prod(sides), *sides), leaf.dtype, picture=True)
    return Field(shape or (1,), "float32")


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Two equal sides are the picture's. Otherwise, its channels are the fewer."""
    first, middle, last = shape[-3:]
    return first == middle if (first == middle) != (middle == last) else last <= first


def _arranged(leaf: Leaf, field: Field, part: Any, library: Library) -> Any:
    if field.picture and len(leaf.shape) > 2 and _has_channels_last(leaf.shape):
        part = library.module.moveaxis(part, -1, -3)
    part = library.cast(part.reshape(-1, *field.shape), field.dtype)
    return part - library.module.asarray(leaf.start) if field.categories else part
