"""Rollick's environment as other libraries take one, so that they train on just the same."""

from typing import Any

import gymnasium
import numpy as np

from ..core.config import Config
from ..core.metrics import Tally
from ..core.seeds import Purpose, env_seeds, random_stream
from ..core.types import MASK, Array, Arrays, EnvSpec
from .factory import make_envs


def as_floats(spec: EnvSpec, observation: Arrays) -> Array:
    """Pictures channels-last from 0 to 1, and indices one-hot."""
    ((name, field),) = spec.seen.items()
    raw = observation[name]
    if field.stack:
        return np.moveaxis(raw, 1, -1).astype(np.float32) / np.float32(255)
    if field.categories:
        columns = zip(raw.T, field.categories, strict=True)
        raw = np.concatenate([x[:, None] == np.arange(count) for x, count in columns], 1)
    return raw.astype(np.float32)


class GymView(gymnasium.Env[Array, int]):
    """Shapes rewards and lives as Rollick's training does, and keeps the true score.

    Other libraries know no masks, so a forbidden action is replaced by the first allowed one.
    """

    def __init__(self, config: Config) -> None:
        self._shaping, self._envs = config.actors, make_envs(config.env, 1)
        seeds = env_seeds(random_stream(config.seed, Purpose.TRAINING), Purpose.TRAINING, 1)
        self._upcoming = self._show(self._envs.reset(seeds))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._upcoming.shape)
        self.action_space = gymnasium.spaces.Discrete(self._envs.spec.actions)
        self._score, self._length = 0.0, 0
        self.steps = 0
        self.tally = Tally()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """The batch resets by itself, so this only shows where it is."""
        return self._upcoming, {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._allowed is not None and not self._allowed[action]:
            action = int(self._allowed.argmax())
        step = self._envs.step(np.array([action], np.int64))
        reward, reached = float(step.reward[0]), self._show(step.reached)
        self._upcoming = self._show(step.observation) if step.ended[0] else reached
        self.steps += 1
        self._score, self._length = self._score + reward, self._length + 1
        if step.ended[0]:
            self.tally.add_episodes([self._score], [self._length])
            self._score, self._length = 0.0, 0
        if self._shaping.clip_rewards:
            reward = min(max(reward, -1.0), 1.0)
        terminal = step.terminated[0] or (step.life_lost[0] and self._shaping.cut_at_life_loss)
        return reached, reward, bool(terminal), bool(step.truncated[0]), {}

    def close(self) -> None:
        self._envs.close()

    def _show(self, observation: Arrays) -> Array:
        self._allowed: Array | None = observation[MASK][0] if MASK in observation else None
        return np.asarray(as_floats(self._envs.spec, observation)[0])
