"""What training makes of a step's reward and ending."""

from dataclasses import dataclass

import numpy as np

from ..core.types import Arrays, EnvStep


@dataclass(frozen=True)
class Shaping:
    n_step: int
    gamma: float
    clip_rewards: bool = False
    cut_at_life_loss: bool = False

    def columns(self, step: EnvStep) -> Arrays:
        """The inputs of `n_step_windows`, for one moment."""
        terminal = step.terminated | (step.life_lost & self.cut_at_life_loss)
        return {
            "reward": step.reward.clip(-1, 1) if self.clip_rewards else step.reward,
            "discount": np.where(terminal, 0.0, self.gamma),
            "ends": terminal | step.truncated,
        }
