"""Reads a Gymnasium `VectorEnv` row by row, whatever its auto-reset mode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from ..core.errors import RefusedError
from ..core.types import Array
from .spaces import MASK_KEYS

Shown = tuple[Any, dict[str, Any]]
"""Holds one copy's observation, and any action mask as its `info`."""


class VectorStep(NamedTuple):
    """Holds one step of every copy."""

    reached: list[Shown]
    upcoming: list[Shown]
    reward: Array
    terminated: Array
    truncated: Array
    skipped: Array
    """Marks the copies that spent this step on a reset, as they do in the next-step mode."""


class VectorView(gymnasium.Env[Any, Any]):
    """Steps all the copies for `VectorBatch`. To anything else, it is the first copy alone."""

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self.vector, self.size = vector, vector.num_envs
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self.reward_threshold = getattr(vector.spec, "reward_threshold", None)
        # envpool's own `observation_space` is that of one copy.
        self._observations = batch_space(self.observation_space, self.size)
        # The attribute comes first, since some classes share one `metadata` among their instances.
        mode = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)

    def reset_all(self, seed: int | None) -> list[Shown]:
        self._resetting = np.zeros(self.size, bool)
        return self._rows(*self.vector.reset(seed=seed))

    def step_all(self, actions: Sequence[Any]) -> VectorStep:
        empty = create_empty_array(self.action_space, self.size)
        results = self.vector.step(concatenate(self.action_space, actions, empty))
        observations, reward, terminated, truncated, info = results
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        reached = upcoming = self._rows(observations, info)
        ended, skipped = terminated | truncated, self._resetting
        if self._mode is AutoresetMode.NEXT_STEP:
            self._check_next_step(ended, info)
            self._resetting = ended
        elif ended.any() and self._mode is AutoresetMode.SAME_STEP:
            reached = self._with_final_rows(upcoming, ended, info)
        elif ended.any():
            fresh = self._rows(*self.vector.reset(options={"reset_mask": ended}))
            upcoming = [
                new if x else old for old, new, x in zip(reached, fresh, ended, strict=True)
            ]
        reward = np.array(reward, float).reshape(self.size)
        return VectorStep(reached, upcoming, reward, terminated, truncated, skipped)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Shown:
        return self.reset_all(seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The other copies take the same action, or one that their masks allow."""
        step = self.step_all([action, *(self._allowed(info, action) for _, info in self._last[1:])])
        observation, info = step.reached[0]
        return observation, step.reward[0], step.terminated[0], step.truncated[0], info

    def render(self) -> Any:
        frames: Any = self.vector.render()
        return frames[0]

    def close(self) -> None:
        self.vector.close()

    def _allowed(self, info: dict[str, Any], action: Any) -> Any:
        if info and isinstance(self.action_space, gymnasium.spaces.Discrete):
            return self.action_space.start + np.argmax(*info.values())
        return action

    def _rows(self, observations: Any, info: dict[str, Any]) -> list[Shown]:
        """Copy the rows, since a vector may write over them at its next call."""
        masks = {key: np.array(info[key]) for key in MASK_KEYS if key in info}
        rows = enumerate(iterate(self._observations, _copied(observations)))
        self._last = [(row, {key: mask[i] for key, mask in masks.items()}) for i, row in rows]
        return self._last

    def _with_final_rows(self, shown: list[Shown], ended: Array, info: Any) -> list[Shown]:
        if "final_obs" not in info:
            raise RefusedError(
                "a VectorEnv that resets in the same step must give info['final_obs'], the last "
                "observations of the episodes that ended"
            )
        final = info["final_obs"]
        if isinstance(final, dict | tuple):  # it is batched like an observation
            final = list(iterate(self._observations, final))
        return [(final[row], {}) if ended[row] else each for row, each in enumerate(shown)]

    def _check_next_step(self, ended: Array, info: dict[str, Any]) -> None:
        if ended.any() and ("final_obs" in info or "final_observation" in info):
            raise RefusedError(
                "this VectorEnv resets in the same step, and does not say so. Set its "
                "metadata['autoreset_mode'] to AutoresetMode.SAME_STEP"
            )


def _copied(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _copied(part) for key, part in tree.items()}
    return tuple(map(_copied, tree)) if isinstance(tree, tuple) else np.array(tree)
