"""Reads a Gymnasium `VectorEnv` row by row, whatever its auto-reset mode."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from ..core.episode_info import EpisodeTotals, metrics_in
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
    infos: Sequence[Any]


class RowInfo(Mapping[str, Any]):
    """Shows one copy's share of a vector's `info`. Most are never read, so nothing is copied."""

    def __init__(self, info: Mapping[str, Any], row: int) -> None:
        self._info, self._row = info, row

    def __getitem__(self, key: str) -> Any:
        column = self._info[key]
        return RowInfo(column, self._row) if isinstance(column, Mapping) else column[self._row]

    def __iter__(self) -> Iterator[str]:
        for key, column in self._info.items():
            is_array = isinstance(column, np.ndarray) and column.ndim and self._row < len(column)
            # Gymnasium marks the rows that have `key` in `_key`.
            is_mark = str(key).startswith("_") and key[1:] in self._info
            if (is_array or isinstance(column, Mapping)) and not is_mark and self._has(key):
                yield key

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _has(self, key: str) -> bool:
        return f"_{key}" not in self._info or bool(self._info[f"_{key}"][self._row])


class VectorView(gymnasium.Env[Any, Any]):
    """Steps all the copies for `VectorBatch`. To anything else, it is the first copy alone."""

    def __init__(self, vector: VectorEnv[Any, Any, Any], totals: EpisodeTotals | None) -> None:
        self.vector, self.size = vector, vector.num_envs
        self._totals = [copy.deepcopy(totals) for _ in range(self.size)] if totals else []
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
        for totals in self._totals:
            totals.reset()
        return self._rows(*self.vector.reset(seed=seed))

    def step_all(self, actions: Sequence[Any]) -> VectorStep:
        empty = create_empty_array(self.action_space, self.size)
        results = self.vector.step(concatenate(self.action_space, actions, empty))
        observations, reward, terminated, truncated, info = results
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        reached = upcoming = self._rows(observations, info)
        ended, skipped = terminated | truncated, self._resetting
        infos = self._infos(info, ended, skipped)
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
        return VectorStep(reached, upcoming, reward, terminated, truncated, skipped, infos)

    def method(self, name: str) -> Any:
        """Give the vector's own method, or else what calls that method of each copy."""
        inner = self.vector.unwrapped
        own = getattr(self.vector, name, None) or getattr(inner, name, None)
        return own or (hasattr(inner, "call") and partial(inner.call, name))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Shown:
        return self.reset_all(seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The other copies take the same action, or one that their masks allow."""
        step = self.step_all([action, *(self._allowed(info, action) for _, info in self._last[1:])])
        observation, masks = step.reached[0]
        info = {**step.infos[0], **masks}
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
        rows = enumerate(iterate(self._observations, copy.deepcopy(observations)))
        self._last = [(row, {key: mask[i] for key, mask in masks.items()}) for i, row in rows]
        return self._last

    def _infos(self, info: dict[str, Any], ended: Array, skipped: Array) -> list[Any]:
        infos: list[Any] = [RowInfo(info, row) for row in range(self.size)]
        # In the same-step mode, `info` is already the next episode's.
        for row in np.flatnonzero(ended).tolist():
            infos[row] = metrics_in(infos[row].get("final_info", infos[row]))
        for row, totals in enumerate(self._totals):
            infos[row] = totals.add(infos[row])
            if ended[row] or skipped[row]:
                totals.reset()
        return infos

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
