"""Quantile regression DQN (Dabney et al. 2018), as an agent of your own.

    rollick train cartpole --algo examples/qr_dqn.py:QRDQN

It learns the distribution of each action's return, and acts on its mean. The replay, the
exploration and the target network are Ape-X's. docs/agents.md walks through this file.
"""

from typing import Literal

import torch
from pydantic import Field

from rollick.agents import Apex, DQNConfig, DQNLearnerConfig, DQNNetworkConfig, DQNTrainer, Head


class QuantileNetworkConfig(DQNNetworkConfig):
    quantiles: int = Field(default=16, ge=1, le=1_000)
    """Quantiles of the return that are learnt for each action."""


class QuantileLearnerConfig(DQNLearnerConfig):
    munchausen: Literal[0] = 0
    """It is always 0, since this agent has no Munchausen targets."""


class QRDQNConfig(DQNConfig):
    network: QuantileNetworkConfig = QuantileNetworkConfig()
    learner: QuantileLearnerConfig = QuantileLearnerConfig()


class QuantileHead(Head):
    """Gives [batch, actions, quantiles], and prefers the action with the highest mean."""

    def __init__(self, width, actions, quantiles, dueling):
        super().__init__(width, (actions + dueling) * quantiles)
        self.quantiles, self.dueling = quantiles, dueling

    def forward(self, hidden):
        outputs = super().forward(hidden).unflatten(1, (-1, self.quantiles))
        if not self.dueling:
            return outputs
        value, advantage = outputs[:, :1], outputs[:, 1:]
        return value + advantage - advantage.mean(1, keepdim=True)

    def preferences(self, outputs):
        return outputs.mean(2)


def at_action(quantiles, action):
    """Give each row's quantiles for its action: [batch, quantiles]."""
    return quantiles.take_along_dim(action[:, None, None], 1).squeeze(1)


def quantile_huber(predicted, target):
    """Give each row's loss, by equation 10 with kappa 1. Both are [batch, quantiles]."""
    count = predicted.shape[1]
    taus = (torch.arange(count, device=predicted.device) + 0.5) / count
    errors = target[:, None, :] - predicted[:, :, None]
    huber = torch.where(errors.abs() < 1, errors.square() / 2, errors.abs() - 0.5)
    return ((taus[:, None] - (errors < 0).float()).abs() * huber).mean(2).sum(1)


class QuantileTrainer(DQNTrainer):
    def target(self, sample, next_outputs, selector):
        following = at_action(next_outputs, selector.argmax(1))
        return sample.reward[:, None] + sample.discount[:, None] * following

    def loss(self, outputs, batch):
        predicted, scaled = at_action(outputs, batch.action), self.online.normalized
        losses = quantile_huber(scaled(predicted), scaled(batch.target))
        return (batch.importance * losses).mean(), predicted.mean(1), batch.target.mean(1)


class QRDQN(Apex):
    config_class = QRDQNConfig

    @classmethod
    def defaults(cls, task):
        return super().defaults(task) | {"learner.munchausen": 0}

    def head(self, width):
        network = self.config.network
        return QuantileHead(width, self.spec.action_count, network.quantiles, network.dueling)

    def trainer(self, device):
        return QuantileTrainer(self.config, self.network(device))
