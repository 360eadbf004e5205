"""Turns a Gymnasium observation into Rollick's named arrays.

`arrange` works on NumPy arrays and on torch tensors alike, so an exported model does just the same.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.config.settings import EnvConfig
from ..core.errors import RefusedError, SpaceError
from ..core.specs import MASK, EnvSpec, Field
from ..core.types import NUMPY, Array, Library
from .actions import NumberedActions, read_actions
from .leaves import Leaf, leaves

MASK_KEY = "action_mask"
MASK_KEYS = (MASK_KEY, "action_masks")
MAX_NUMBERS = 8_000_000  # one observation may hold this many
_STATE = "state"
_MIN_SIDE, _MIN_GREY_SIDE = 3, 16  # a smaller array is read as numbers, not as an image


class SpaceAdapter:
    """Makes a field of each part of an observation: an image, indices or an array of floats.

    With `env.flatten`, all are joined in one row: of indices if all are discrete, else of floats.
    """

    def __init__(
        self, observations: Space[Any], actions: Space[Any], config: EnvConfig, name: str = _STATE
    ) -> None:
        """An observation that has no parts becomes one field, called `name`."""
        self.space, self.actions = observations, read_actions(actions, config.factored_actions)
        self._mask_width = sum(self.actions.field.categories or ())
        self.leaves = [leaf for leaf in leaves(observations) if math.prod(_checked(leaf).shape)]
        if not self.leaves:
            raise RefusedError(f"the observations, {observations}, hold nothing")
        if (numbers := sum(math.prod(leaf.shape) for leaf in self.leaves)) > MAX_NUMBERS:
            raise RefusedError(
                f"an observation has {numbers:,} numbers, and the limit is {MAX_NUMBERS:,}"
            )
        self._flatten, self._masked = config.flatten, bool(config.action_masks and self._mask_width)
        self._mask_parts = [i for i, leaf in enumerate(self.leaves) if _is_mask(leaf)]
        self.mask_is_observed = bool(self._mask_parts)
        self.mask_is_in_info = self._masked and not self.mask_is_observed
        self._names = [leaf.name or name for leaf in self.leaves]
        self._own_fields = [_field(leaf, config) for leaf in self.leaves]
        fields = dict(zip(self._names, self._own_fields, strict=True))
        self._fields = {_STATE: _flat_field(self.leaves, config)} if self._flatten else fields
        mask = {MASK: Field((self._mask_width,), "bool")} if self._masked else {}
        self.spec = EnvSpec(self._fields | mask, self.actions.field)

    def row(self, observation: Any, info: Mapping[str, Any]) -> list[Array]:
        """Copy one observation's parts, and append any mask from `info`, one entry per action."""
        parts = [leaf.copy_from(observation) for leaf in self.leaves]
        if self.mask_is_in_info:
            parts.append(self._mask_of(given_mask(observation, info)))
        return parts

    def batch(self, rows: Sequence[list[Array]]) -> dict[str, Array]:
        parts = [np.array(column) for column in zip(*rows, strict=True)]
        for place, leaf in enumerate(self.leaves):
            parts[place] = leaf.checked(parts[place])
        return self.arrange(parts, NUMPY)

    def arrange(self, parts: Sequence[Any], library: Library) -> dict[str, Any]:
        """Turn `parts` into fields. They are as `row` gives them, each with a batch axis."""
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
            # Many masks allow nothing once the episode is over. Such a mask allows everything.
            fields[MASK] = mask | ~self._allows_any(mask, library.module)
        return fields

    def _allows_any(self, mask: Any, xp: Any) -> Any:
        """Say for each column of a mask whether its element has any choice that is allowed."""
        if len(choices := self.spec.choices) == 1:
            return mask.any(1)[:, None]
        each_element = mask[:, xp.asarray(self.spec.choice_columns)].any(2)
        return each_element[:, xp.asarray(np.repeat(np.arange(len(choices)), choices))]

    def _joined(self, parts: Sequence[Any], library: Library) -> Any:
        xp, field, columns = library.module, self._fields[_STATE], []
        for leaf, part in zip(self.leaves, parts, strict=False):
            row = part.reshape(-1, math.prod(leaf.shape))
            if leaf.is_index:
                row = row - xp.asarray(leaf.start)
                if leaf.counts is not None and not field.categories:
                    counts = enumerate(leaf.counts.tolist())
                    row = xp.concatenate([row[:, i, None] == xp.arange(n) for i, n in counts], 1)
            columns.append(library.cast(row, field.dtype))
        return xp.concatenate(columns, 1)

    def _mask_of(self, given: Any) -> Array:
        if given is None:  # many environments give none at the end of an episode
            return np.ones(self._mask_width, bool)
        flat = _joined_masks(given)
        return np.asarray(self._by_action(np.reshape(flat, (1, -1)) != 0, NUMPY)[0])

    def _by_action(self, mask: Any, library: Library) -> Any:
        """Turn a mask over each element's choices into one over actions, if it is not already."""
        actions = self.actions
        by_element = mask.shape[1] == actions.mask_width and len(actions.sizes) > 1
        if by_element and isinstance(actions, NumberedActions):
            mask = mask[:, library.module.asarray(actions.mask_columns)].all(2)
        elif mask.shape[1] != self._mask_width:
            is_joint = mask.shape[1] == math.prod(actions.sizes.tolist())
            advice = ". For a mask over their combinations, give env.factored_actions=false"
            raise SpaceError(
                f"{MASK_KEY} has {mask.shape[1]} entries, for actions {actions.space}"
                + advice * is_joint
            )
        return mask


def given_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    """Give the mask in `info`, or in an observation whose space does not declare it, or None."""
    for holder in (info, observation) if isinstance(observation, dict) else (info,):
        for key in MASK_KEYS:
            if key in holder and holder[key] is not None:
                return holder[key]
    return None


def _joined_masks(given: Any) -> Array:
    """Join a nested mask, as Gymnasium's `sample` takes it, where a continuous part has None."""
    pieces = list(given.values()) if isinstance(given, Mapping) else given
    if not isinstance(pieces, tuple | list) or np.isscalar(pieces[0]):
        return np.ravel(pieces)
    return np.concatenate([_joined_masks(piece) for piece in pieces if piece is not None])


def _is_mask(leaf: Leaf) -> bool:
    return bool(leaf.path) and leaf.path[0] in MASK_KEYS


def _checked(leaf: Leaf) -> Leaf:
    with suppress(NotImplementedError):  # a custom space raises this
        if leaf.space.is_np_flattenable:
            return leaf
    raise RefusedError(
        f"Rollick needs observations of a fixed size, and {leaf.title} is a "
        f"{type(leaf.space).__name__}, which has none. Use env.wrappers to turn it into an "
        f"array, or to leave it out as this does: [{{FilterObservation: {{filter_keys: [KEY]}}}}]"
    )


def _float_type(parts: list[Leaf], config: EnvConfig) -> str:
    wide = config.float64 and not all(leaf.fits_float32 for leaf in parts)
    return "float64" if wide else "float32"


def _flat_field(parts: list[Leaf], config: EnvConfig) -> Field:
    counts = [leaf.counts for leaf in parts if leaf.counts is not None]
    if len(counts) < len(parts):
        width = sum(spaces.flatdim(leaf.space) for leaf in parts)
        return Field((width,), _float_type(parts, config))
    categories = tuple(np.concatenate(counts).tolist())
    return Field((len(categories),), "int64", categories=categories)


def _field(leaf: Leaf, config: EnvConfig) -> Field:
    if leaf.is_index:
        return _flat_field([leaf], config)
    shape, floats = leaf.shape, _float_type([leaf], config)
    pixels = "uint8" if leaf.dtype == np.uint8 else floats
    if len(shape) == 2 and min(shape) >= _MIN_GREY_SIDE:
        return Field((1, *shape), pixels, image=True)
    if len(shape) in (3, 4):
        sides = shape[-3:-1] if _has_channels_last(shape) else shape[-2:]
        if min(sides) >= _MIN_SIDE:
            return Field((math.prod(shape) // math.prod(sides), *sides), pixels, image=True)
    return Field(shape or (1,), floats)


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Guess the layout. Two equal sides are the image's; otherwise the smaller end is channels."""
    first, middle, last = shape[-3:]
    return first == middle if (first == middle) != (middle == last) else last <= first


def _arranged(leaf: Leaf, field: Field, part: Any, library: Library) -> Any:
    if field.image and len(leaf.shape) > 2 and _has_channels_last(leaf.shape):
        part = library.module.moveaxis(part, -1, -3)
    part = library.cast(part.reshape(-1, *field.shape), field.dtype)
    return part - library.module.asarray(leaf.start) if field.categories else part
