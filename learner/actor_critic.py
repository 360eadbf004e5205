"""TD actor-critic (Sutton and Barto 2018, section 13.5), with a network for each role."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.config import Config
from ..core.networks import Network, Tensors
from ..core.types import EnvSpec, State
from .algorithm import Update
from .device import Transitions
from .optimizer import Optimizer
from .policy_gradient import PolicyGradient


class ActorCritic(PolicyGradient):
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        super().__init__(config, spec, device)
        self.critic = Network(replace(spec, actions=1), config.network, device)
        self._critic_optimizer = Optimizer(self.critic, config.learner)
        self._critic_rate_factor = config.policy.critic_rate_factor

    def calibrate(self, transitions: Transitions) -> None:
        self.critic.calibrate(transitions.observation)

    def refresh(self, transitions: Transitions) -> None:
        self.critic.track(transitions.observation, transitions.reward)

    def update(self, batch: Transitions, learning_rate: float) -> Update:
        with torch.no_grad():
            target = batch.reward + batch.discount * self._value(batch.next_observation)
        value = self._value(batch.observation)
        error = target - value
        critic_loss = self.critic.in_own_units(error).square().mean() / 2
        self._critic_optimizer.step(critic_loss, learning_rate * self._critic_rate_factor)

        error, value = error.detach(), value.detach()
        figures = self.improve(batch, self.critic.in_own_units(error), learning_rate)
        return Update(figures | {"q": value.mean(), "td_error": error.abs().mean()})

    def state(self) -> State:
        critic = {"weights": self.critic.weights(), "optimizer": self._critic_optimizer.state()}
        return super().state() | {"critic": critic}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.critic.load(state["critic"]["weights"])
        self._critic_optimizer.restore(state["critic"]["optimizer"])

    def _value(self, observation: Tensors) -> Tensor:
        values: Tensor = self.critic(self.critic.inputs(observation))
        return values.squeeze(1)
