"""REINFORCE: Monte Carlo policy gradient (Sutton and Barto 2018, section 13.3)."""

import torch

from ..core.config import Config
from ..core.returns import monte_carlo_returns
from ..core.types import EnvSpec
from .algorithm import Update
from .device import Transitions
from .policy_gradient import PolicyGradient


class Reinforce(PolicyGradient):
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(config, spec, device)
        self._gamma = config.gamma

    def update(self, batch: Transitions, learning_rate: float) -> Update:
        """`batch` is whole episodes, end to end. Step t is weighted by gamma^t G_t."""
        columns = (batch.reward, batch.discount, batch.ids)
        reward, discount, time = (column.numpy(force=True) for column in columns)
        credit = self._gamma**time * monte_carlo_returns(reward, discount, time)
        return Update(self.improve(batch, torch.tensor(credit).to(batch.reward), learning_rate))
