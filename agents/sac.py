"""Soft actor-critic (Haarnoja et al. 2018), on Ape-X's actors and replay, with n-step returns."""

import copy
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..actors.adders import Adder, NStepAdder
from ..core.config.defaults import Task
from ..core.config.settings import (
    Count,
    NetworkConfig,
    OffPolicyConfig,
    Positive,
    Real,
    ReplayLearnerConfig,
    Settings,
)
from ..core.protocols import Policy
from ..core.seeds import Purpose, random_stream
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, Snapshot, State
from ..learner.optimizer import Optimizer, ParameterGroup
from ..learner.trainer import Batch, Trainer, Update
from ..models.encoders import Tensors
from ..models.inference import Inference
from ..models.network import Head, Network, load_weights, weights_of
from ..models.normalizers import ValueNormalizer
from ..replay.prioritized import ReplaySpec
from ..replay.store import StoreSpec
from .base import NetworkAgent
from .distributions import ModePolicy, SamplingPolicy, squashed_sample

_MIN_LOG_STD, _MAX_LOG_STD = -5.0, 1.0
_FIRST_TEMPERATURE = 0.2  # in units of the rewards' root mean square
_TEMPERATURE_RATE_FACTOR = 2.0
_REWARDS_PER_VALUE = 10.0  # the critics' unit, so that their outputs stay near 1

_DEFAULTS: Settings = {
    "replay.alpha": 0,
    "learner.adam_epsilon": 1e-8,
}
_ON_VECTORS: Settings = {
    "network.hidden": [256, 256],
    "actors.chunk_steps": 256,
    "replay.samples_per_step": 32,
    "learner.batch_size": 256,
    "learner.broadcast_period_steps": 256,
    "eval.share": 0.3,
}
_REPLAY_BYTES, _MIN_CAPACITY, _MAX_CAPACITY = 2**30, 2_000, 1_000_000
_WARMUP_STEPS = 5_000


def soft_target(reward: Tensor, discount: Tensor, q: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Bootstrap from the lower of two critics (Fujimoto et al. 2018). q: [2, batch]."""
    return reward + discount * (q.amin(0) + entropy_bonus)


def policy_loss(
    q: Tensor, log_pi: Tensor, log_temperature: Tensor, target_entropy: float
) -> Tensor:
    """Give the actor's loss plus the temperature's. No gradient of one reaches the other."""
    actor_loss = (log_temperature.detach().exp() * log_pi - q.mean(0)).mean()
    return actor_loss - log_temperature * (log_pi.detach().mean() + target_entropy)


class SACNetworkConfig(NetworkConfig):
    """Describes the actor's network, and each critic's."""

    def gains_from_bf16(self, spec: EnvSpec) -> bool:
        return not self.encoder


class SACLearnerConfig(ReplayLearnerConfig):
    """Says how the actor, the temperature and the target critics follow the critics."""

    tau: Positive = Field(default=0.01, le=1)
    """The target critics move this share of the way to the critics for each update."""
    policy_period: Count = 2
    """The actor and the temperature learn at one update in this many."""
    target_entropy: Real = -0.5
    """The temperature holds the policy's entropy at this much for each element of an action."""


class SACConfig(OffPolicyConfig):
    """Holds the settings of `sac`."""

    network: SACNetworkConfig = SACNetworkConfig()
    learner: SACLearnerConfig = SACLearnerConfig()


class SquashedHead(Head):
    """Gives a mean and a bounded log standard deviation for each element, before the tanh."""

    def __init__(self, width: int, elements: int) -> None:
        super().__init__(width, 2 * elements)

    def forward(self, input: Tensor) -> Tensor:
        mean, raw = super().forward(input).chunk(2, 1)
        log_std = _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * (raw + 1.5).sigmoid()
        return torch.cat([mean, log_std], 1)

    def preferences(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.out_features // 2].tanh()


class SquashedPolicy(SamplingPolicy):
    """Samples from the Gaussian, and squashes that into the bounds."""

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        return np.tanh(super().act(observation, state, rng)[0]), {}, state


class TwinLinear(nn.Module):
    """Applies two linear layers as one batched product: [2, batch, inputs] to outputs."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(2, inputs, outputs).uniform_(-1, 1) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.to(rows.dtype), rows, self.weight.to(rows.dtype))


class TwinCritics(nn.Module):
    """Gives two Q-values in units of the rewards' root mean square: [2, batch]."""

    def __init__(self, width: int, config: NetworkConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._has_norm = dtype, config.layer_norm
        self.body = nn.ModuleList(TwinLinear(*pair) for pair in pairwise((width, *config.hidden)))
        self.head, self.normalizer = TwinLinear(config.hidden[-1], 1), ValueNormalizer()
        self.head.weight.data /= _REWARDS_PER_VALUE

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        hidden = torch.cat([features.to(self._dtype), action.to(self._dtype)], 1).expand(2, -1, -1)
        for layer in self.body:
            hidden = layer.forward(hidden)
            if self._has_norm:
                hidden = nn.functional.layer_norm(hidden, hidden.shape[2:])
            hidden = hidden.relu_()
        return _REWARDS_PER_VALUE * self.head.forward(hidden.float()).squeeze(2)


class SACBatch(NamedTuple):
    """Holds the input of one update, with everything that needs no gradient worked out."""

    inputs: list[Tensor]
    action: Tensor
    target: Tensor
    importance: Tensor
    noise: Tensor


class SACTrainer(Trainer):
    """Trains the encoder through the critics alone, as DrQ does (Yarats et al. 2021).

    Targets come from copies that change only between two fetches, so another thread can make them.
    """

    def __init__(self, config: SACConfig, elements: int, actor: Network) -> None:
        self.config, self.actor, learner = config, actor, config.learner
        self._target_entropy = learner.target_entropy * elements
        self.critics = TwinCritics(actor.encoder.width + elements, config.network, actor.dtype)
        self.critics.to(actor.device)
        self.log_temperature = torch.tensor(math.log(_FIRST_TEMPERATURE), device=actor.device)
        self._target = copy.deepcopy(self.critics).requires_grad_(False)
        self._next_actor = copy.deepcopy(actor).frozen()
        self._target_encoder = copy.deepcopy(actor.encoder).eval().requires_grad_(False)
        for_critics: list[Tensor] = [*actor.encoder.parameters(), *self.critics.parameters()]
        for_actor = ParameterGroup([*actor.core.parameters(), *actor.head.parameters()])
        self.log_temperature.requires_grad_()
        temperature = ParameterGroup([self.log_temperature], _TEMPERATURE_RATE_FACTOR)
        self._optimizers = {
            "critics": Optimizer([ParameterGroup(for_critics)], learner),
            "actor": Optimizer([for_actor, temperature], learner),
        }
        self._rate = torch.zeros((), device=actor.device)  # a CUDA graph would bake in a float
        self._fit, self._improve = actor.graphed(self._fit_critics), actor.graphed(self._fit_actor)
        self._fetches = self._averaged_at = 0
        self._actor_metrics = dict.fromkeys(("entropy", "temperature"), self._rate.clone())

    def calibrate(self, sample: Batch) -> None:
        self.actor.encoder.calibrate(sample.observation)

    @torch.no_grad()
    def refresh(self, sample: Batch) -> None:
        self._fetches += 1
        self.actor.track(sample.observation)
        self.critics.normalizer.track_for(sample.reward, self.critics.head, self._target.head)
        share = 1 - (1 - self.config.learner.tau) ** (self.updates - self._averaged_at)
        self._averaged_at = self.updates
        _follow(self._target, self.critics, share)
        _follow(self._target_encoder, self.actor.encoder, share)
        self._next_actor.copy_from(self.actor)
        self._temperature = self.log_temperature.exp()

    @torch.no_grad()
    def prepare(self, sample: Batch) -> list[SACBatch]:
        actor = self._next_actor
        rng = random_stream(self.config.seed, Purpose.SAMPLING, self._fetches)
        noise = torch.from_numpy(rng.standard_normal((2, *sample.action.shape), np.float32))
        noise, reached = noise.to(actor.device), actor.inputs(sample.next_observation)
        action, log_pi = squashed_sample(actor(reached), noise[0])
        with actor.body_precision():
            features = self._target_encoder.forward(reached)
        reward, q = sample.reward / self._target.normalizer.unit, self._target(features, action)
        target = soft_target(reward, sample.discount, q, -self._temperature * log_pi)
        columns = sample.action, target, sample.importance, noise[1]
        size = self.config.learner.batch_size
        inputs = zip(*(each.split(size) for each in actor.inputs(sample.observation)), strict=True)
        batches = zip(map(list, inputs), *(each.split(size) for each in columns), strict=True)
        return list(map(SACBatch._make, batches))

    def update(self, batch: SACBatch, learning_rate: float) -> Update:
        self._rate.fill_(learning_rate)
        metrics, errors, features = self._fit(batch)
        if self.updates % self.config.learner.policy_period == 0:
            self._actor_metrics = self._improve(features, batch.noise)
        self.updates += 1
        return Update(metrics | self._actor_metrics, errors if self.config.replay.alpha else None)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.actor.weights(), {})

    def state(self) -> State:
        return {
            "weights": {name: weights_of(module) for name, module in self._modules.items()},
            "optimizers": {name: each.state() for name, each in self._optimizers.items()},
            "log_temperature": self.log_temperature.item(),
            "fetches": self._fetches,
            "averaged_at": self._averaged_at,
        }

    def restore(self, state: State) -> None:
        for name, module in self._modules.items():
            load_weights(module, state["weights"].get(name, {}))
        for name, optimizer in self._optimizers.items():
            optimizer.restore(state["optimizers"][name])
        self.log_temperature.data.fill_(state["log_temperature"])
        self._fetches, self._averaged_at = state["fetches"], state["averaged_at"]

    def start_from(self, policy: Arrays, state: State) -> None:
        weights = state["weights"] | {"actor": policy}
        self.restore(state | {"weights": weights, "fetches": 0, "averaged_at": 0})

    @property
    def _modules(self) -> dict[str, nn.Module]:
        targets = {"target": self._target, "target_encoder": self._target_encoder}
        return {"actor": self.actor, "critics": self.critics, **targets}

    def _fit_critics(self, batch: SACBatch) -> tuple[Tensors, Tensor, Tensor]:
        with self.actor.body_precision():
            features = self.actor.encoder.forward(batch.inputs)
        errors = (q := self.critics.forward(features, batch.action)) - batch.target
        loss = (batch.importance * errors.square()).mean()
        norm = self._optimizers["critics"].step(loss, self._rate)
        unit, sizes = self.critics.normalizer.unit, errors.detach().abs().mean(0)
        metrics = {"loss": loss.detach(), "q": unit * q.detach().mean(), "gradient_norm": norm}
        return metrics, sizes, features.detach()

    def _fit_actor(self, features: Tensor, noise: Tensor) -> Tensors:
        with self.actor.body_precision():
            hidden = self.actor.core.forward(features)
        action, log_pi = squashed_sample(self.actor.head.forward(hidden), noise)
        self.critics.requires_grad_(False)  # their gradients would cost a third of this step
        q = self.critics.forward(features, action)
        self.critics.requires_grad_(True)
        loss = policy_loss(q, log_pi, self.log_temperature, self._target_entropy)
        self._optimizers["actor"].step(loss, self._rate)
        return {
            "entropy": -log_pi.detach().mean(),
            "temperature": self.log_temperature.detach().exp(),
        }


def _follow(target: nn.Module, online: nn.Module, share: float) -> None:
    """Move a copy's weights a share of the way, and give it the same normalizers."""
    for ours, theirs in zip(target.parameters(), online.parameters(), strict=True):
        ours.lerp_(theirs, share)
    for buffer, newer in zip(target.buffers(), online.buffers(), strict=True):
        buffer.copy_(newer)


class SAC(NetworkAgent[SACConfig]):
    """Learns a squashed Gaussian policy and two critics from the replay."""

    config_class = SACConfig

    @classmethod
    def takes(cls, spec: EnvSpec) -> bool:
        return not spec.choices

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        if not task.traits or (spec := task.traits.spec).has_images:
            return _DEFAULTS
        fitting = min(max(_REPLAY_BYTES // spec.frame_bytes, _MIN_CAPACITY), _MAX_CAPACITY)
        capacity = int(float(task.chosen.get("replay.capacity", fitting)))
        # A policy that learns from too little can settle on a poor gait.
        warmup = min(_WARMUP_STEPS, (task.steps or capacity) // 10 + 1, capacity)
        return (
            _DEFAULTS | _ON_VECTORS | {"replay.capacity": capacity, "replay.warmup_steps": warmup}
        )

    @property
    def learner_threads(self) -> int | None:
        return None if self.spec.has_images else 2

    def head(self, width: int) -> Head:
        return SquashedHead(width, self.spec.continuous)

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        return SquashedPolicy(Inference(self._acting(device), whole=True), self.spec)

    def evaluation_policy(self, device: torch.device) -> Policy:
        return ModePolicy(Inference(self._acting(device)), self.spec, self.config.eval.epsilon)

    def adder(self, actor: int, policy: Policy) -> Adder:
        return NStepAdder(actor, self.config, self.spec, None)

    def store(self) -> StoreSpec:
        return ReplaySpec(self.config, self.spec)

    def trainer(self, device: torch.device) -> Trainer:
        return SACTrainer(self.config, self.spec.continuous, self.network(device))

    def _acting(self, device: torch.device) -> Network:
        """A few vectors gain nothing from bf16, and in fp32 the policy acts as its export does."""
        network = self.config.network
        if network.precision == "auto" and not self.spec.has_images:
            network = network.model_copy(update={"precision": "fp32"})
        return Network(self.spec, network, self.head, device)
