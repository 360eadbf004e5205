"""Gymnasium spaces as Rollick's named arrays and action indices."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.errors import RefusedError
from ..core.types import Array, Arrays, EnvSpec, Field


class SpaceAdapter:
    """A wholly discrete observation becomes a row of indices, and any other a row of floats."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        if not isinstance(actions, spaces.Discrete):
            raise RefusedError(f"Rollick needs Discrete actions, and these are {actions}")
        if not observations.is_np_flattenable or len(observations.shape or ()) > 2:
            raise RefusedError(
                f"Rollick takes pictures from Atari only, and otherwise observations that flatten "
                f"to one vector; these are {observations}"
            )
        self._observations = observations
        self._first_action = int(actions.start)
        categories = _categories(observations)
        if all(categories):
            self._field = Field((len(categories),), "int64", categories=tuple(categories))
        else:
            self._field = Field((spaces.flatdim(observations),), "float32")
        self.spec = EnvSpec({"state": self._field}, int(actions.n))

    def row(self, observation: Any) -> Any:
        """A copy, since an environment may write its next observation over this one."""
        if self._field.categories:
            return _indices(self._observations, observation)
        return spaces.flatten(self._observations, observation)

    def batch(self, rows: list[Any]) -> Arrays:
        return {"state": np.array(rows, self._field.dtype)}

    def actions(self, indices: Array) -> list[int]:
        return [index + self._first_action for index in indices.tolist()]


def _categories(space: Space[Any]) -> list[int]:
    """How many values each element can take: 0 stands for a part that is not discrete."""
    match space:
        case spaces.Discrete():
            return [int(space.n)]
        case spaces.MultiDiscrete():
            return [int(count) for count in space.nvec.flat]
        case spaces.MultiBinary():
            return [2] * spaces.flatdim(space)
        case spaces.Tuple() | spaces.Dict():
            return [count for key in _keys(space) for count in _categories(space[key])]
    return [0]


def _indices(space: Space[Any], value: Any) -> list[int]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return [index for key in _keys(space) for index in _indices(space[key], value[key])]
    return list(np.ravel(np.subtract(value, getattr(space, "start", 0))))


def _keys(space: spaces.Tuple | spaces.Dict) -> list[Any]:
    return list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
