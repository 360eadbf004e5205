"""Gymnasium spaces as Rollick's named arrays and action indices."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..core.errors import RefusedError
from ..core.types import Array, Arrays, EnvSpec, Field


class SpaceAdapter:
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
        if isinstance(observations, spaces.Discrete):
            self._field = Field((), "int64", categories=int(observations.n))
        else:
            self._field = Field((spaces.flatdim(observations),), "float32")
        self.spec = EnvSpec({"state": self._field}, int(actions.n))

    def row(self, observation: Any) -> Any:
        """A copy, since an environment may write its next observation over this one."""
        if isinstance(self._observations, spaces.Discrete):
            return observation - self._observations.start
        return spaces.flatten(self._observations, observation)

    def batch(self, rows: list[Any]) -> Arrays:
        return {"state": np.array(rows, self._field.dtype)}

    def actions(self, indices: Array) -> list[int]:
        return [index + self._first_action for index in indices.tolist()]
