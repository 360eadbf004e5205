"""REINFORCE: Monte Carlo policy gradient (Sutton and Barto 2018, section 13.3)."""

import numpy as np
import torch

from ..core.config.defaults import Task
from ..core.config.settings import Settings
from ..core.protocols import Policy
from ..core.types import Array
from ..learner.trainer import Batch, Trainer, Update
from ..models.inference import Inference
from .base import NetworkAgent
from .policies import SoftmaxPolicy
from .policy_gradient import SOFTMAX_DEFAULTS, PolicyGradientConfig, PolicyGradientTrainer

_ON_ATARI: Settings = {"learner.learning_rate": 2.5e-4, "policy.entropy_bonus": 0.01}


def monte_carlo_returns(rewards: Array, discounts: Array, times: Array) -> Array:
    """Give G_t for whole episodes laid end to end, each starting at time 0. All are [steps]."""
    returns, later = np.zeros(len(rewards)), 0.0
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + discounts[step] * later
        later = returns[step] if times[step] else 0.0
    return returns


class ReinforceTrainer(PolicyGradientTrainer):
    """Weights step t of each episode by gamma^t G_t."""

    def update(self, batch: Batch, learning_rate: float) -> Update:
        columns = (batch.reward, batch.discount, batch.extras["time"])
        reward, discount, time = (column.numpy(force=True) for column in columns)
        advantage = self.config.gamma**time * monte_carlo_returns(reward, discount, time)
        return Update(self.improve(batch, torch.tensor(advantage).to(batch.reward), learning_rate))


class Reinforce(NetworkAgent[PolicyGradientConfig]):
    """Learns a softmax policy from whole episodes, without a baseline."""

    config_class = PolicyGradientConfig

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        settings = SOFTMAX_DEFAULTS | {"actors.envs": 8, "learner.learning_rate": 3e-3}
        return settings | (_ON_ATARI if task.kind == "atari" else {})

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        return SoftmaxPolicy(Inference(self.network(device)))

    def trainer(self, device: torch.device) -> Trainer:
        return ReinforceTrainer(self.config, self.network(device))
