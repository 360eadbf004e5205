"""A trained policy that takes observations, and gives actions, as its environment does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..actors.policies import SoftmaxPolicy
from ..core.config import Config
from ..core.errors import NotFiniteError, RefusedError
from ..core.presets import is_atari
from ..core.run_folder import PolicyName, RunFolder
from ..core.types import Array
from ..envs.atari import AtariSpaces
from ..envs.making import MaskFromMethod
from ..envs.probing import closed_batch, probe
from ..envs.spaces import SpaceAdapter, given_mask
from .scoring import load_player


class Agent:
    """One of a run's policies, as `rollick.load` gives it."""

    spaces: SpaceAdapter

    def __init__(self, run: RunFolder, name: PolicyName, config: Config | None = None) -> None:
        self.config = config = config or run.config()
        self.spec = spec = probe(config.env)
        self._policy = load_player(run, name, config, spec)
        self.has_values = not isinstance(self._policy, SoftmaxPolicy)
        if is_atari(config.env.id):
            self.spaces, self._mask_is_a_method = AtariSpaces(config.env, spec.actions), False
        else:
            batch = closed_batch(config.env)
            self.spaces = batch.spaces
            self._mask_is_a_method = isinstance(batch.envs[0], MaskFromMethod)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The best allowed action. `info` is needed only where it holds the action mask."""
        best = self.preferences(observation, info).argmax(0, keepdims=True)
        return self.spaces.actions.of(best)[0]

    def q_values(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """For each action, in the environment's units of reward. A forbidden one has -inf."""
        if not self.has_values:
            raise RefusedError(f"{self.config.algo} learns a policy, and no Q-values")
        return self.preferences(observation, info)

    def preferences(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """Q-values, or the logits of a softmax policy."""
        if self.spaces.mask_is_in_info and given_mask(observation, info or {}) is None:
            if self._mask_is_a_method:
                raise RefusedError(
                    "this policy obeys the environment's masks, so pass "
                    "{'action_mask': env.action_masks()} as `info`"
                )
            if info is None:
                raise RefusedError("this policy obeys info['action_mask'], so pass `info` too")
        try:
            batch = self.spaces.batch([self.spaces.row(observation, info or {})])
        except NotFiniteError as error:
            raise RefusedError(f"the policy was given {error}") from None
        return np.asarray(self._policy.preferences(batch)[0])
