"""TD actor-critic (Sutton and Barto 2018, section 13.5), with a network for each role."""

import torch
from torch import Tensor

from ..actors.adders import Adder, TrajectoryAdder
from ..core.config.defaults import Task
from ..core.config.settings import ChunkedActorsConfig, NStep, Positive, Settings
from ..core.protocols import Policy
from ..core.types import State
from ..learner.optimizer import Optimizer, ParameterGroup
from ..learner.trainer import Batch, Trainer, Update
from ..models.encoders import Tensors
from ..models.inference import Inference
from ..models.network import Head, Network
from .base import NetworkAgent
from .policies import SoftmaxPolicy
from .policy_gradient import (
    SOFTMAX_DEFAULTS,
    PolicyConfig,
    PolicyGradientConfig,
    PolicyGradientTrainer,
)

_ON_ATARI: Settings = {"n_step": 5, "learner.learning_rate": 2.5e-4, "policy.critic_rate_factor": 1}


class CriticPolicyConfig(PolicyConfig):
    """Adds the critic's learning rate to the policy's settings."""

    critic_rate_factor: Positive = 3.0
    """The critic's learning rate, as a multiple of the actor's."""


class ActorCriticConfig(PolicyGradientConfig):
    """Holds the settings of `actor-critic`."""

    n_step: NStep = 3
    actors: ChunkedActorsConfig = ChunkedActorsConfig()
    policy: CriticPolicyConfig = CriticPolicyConfig()


class ActorCriticTrainer(PolicyGradientTrainer):
    """Trains a critic, and uses its TD error as each step's advantage."""

    def __init__(self, config: ActorCriticConfig, actor: Network, critic: Network) -> None:
        super().__init__(config, actor)
        self.critic = critic
        group = ParameterGroup(list(critic.parameters()), config.policy.critic_rate_factor)
        self._critic_optimizer = Optimizer([group], config.learner)

    def calibrate(self, sample: Batch) -> None:
        self.critic.encoder.calibrate(sample.observation)

    def refresh(self, sample: Batch) -> None:
        self.critic.track(sample.observation, sample.reward)

    def update(self, batch: Batch, learning_rate: float) -> Update:
        with torch.no_grad():
            target = batch.reward + batch.discount * self._value(batch.next_observation)
        value = self._value(batch.observation)
        error = target - value
        loss = self.critic.normalized(error).square().mean() / 2
        self._critic_optimizer.step(loss, learning_rate)

        error, value = error.detach(), value.detach()
        metrics = self.improve(batch, self.critic.normalized(error), learning_rate)
        return Update(metrics | {"q": value.mean(), "td_error": error.abs().mean()})

    def state(self) -> State:
        critic = {"weights": self.critic.weights(), "optimizer": self._critic_optimizer.state()}
        return super().state() | {"critic": critic}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.critic.load(state["critic"]["weights"])
        self._critic_optimizer.restore(state["critic"]["optimizer"])

    def _value(self, observation: Tensors) -> Tensor:
        return self.critic.preferences(observation).squeeze(1)


class ActorCritic(NetworkAgent[ActorCriticConfig]):
    """Learns a softmax policy from a few steps at a time, with a critic for their advantages."""

    config_class = ActorCriticConfig

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        settings = SOFTMAX_DEFAULTS | {"n_step": 1, "policy.entropy_bonus": 0.01}
        return settings | (_ON_ATARI if task.kind == "atari" else {})

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        return SoftmaxPolicy(Inference(self.network(device)))

    def adder(self, actor: int, policy: Policy) -> Adder:
        return TrajectoryAdder(actor, self.config, self.config.n_step)

    def trainer(self, device: torch.device) -> Trainer:
        actor = self.network(device)
        critic = Network(self.spec, self.config.network, lambda width: Head(width, 1), device)
        return ActorCriticTrainer(self.config, actor, critic)
