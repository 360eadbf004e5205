"""Proximal policy optimisation (Schulman et al. 2017), with actors that play during updates.

The loss is the decoupled one of Hilton et al. 2022. It is clipped around the learner's policy at
the start of a round, and importance weights correct for the older policy that played.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..core.config.defaults import MAX_EPISODE_SPAN, SMALL_SCREEN, Task, is_atari
from ..core.config.settings import (
    ActorsConfig,
    AdamConfig,
    Count,
    Fraction,
    NetworkAgentConfig,
    Positive,
    Settings,
    Whole,
)
from ..core.protocols import Policy
from ..core.seeds import Purpose, random_stream
from ..core.specs import MASK, EnvSpec
from ..core.types import Array, Arrays, Snapshot, State, map_arrays
from ..learner.optimizer import Optimizer, ParameterGroup
from ..learner.trainer import Batch, Trainer, Update
from ..models.encoders import Tensors
from ..models.memory import RecurrentNetwork, Sequences
from ..models.network import CPU, DenseCore, Head, Network, load_weights, weights_of
from ..models.normalizers import ValueNormalizer
from ..replay.queue import QueueSpec
from ..replay.store import StoreSpec
from .base import NetworkAgent
from .distributions import FactoredDistribution, ModePolicy, SamplingPolicy
from .memory import MemoryNetworkConfig, episode_steps, policy_for
from .policy_gradient import PolicyConfig

_MAX_IMPORTANCE = 2.0  # a step that the older policy seldom took must not swamp its minibatch
_FIRST_LOG_STD = -0.5
_STEPS = 2_000_000  # the budget for continuous actions, if none is given

_DEFAULTS: Settings = {
    "env.factored_actions": True,
    "learner.ramp_updates": 1,
    "learner.adam_epsilon": 1e-5,
    "learner.max_gradient_norm": 0.5,
}
_ON_CONTINUOUS: Settings = {
    "gamma": 0.995,
    "actors.envs": 32,
    "actors.round_length": 128,
    "learner.batch_size": 512,
    "learner.epochs": 5,
    "learner.learning_rate": 3e-4,
    "eval.share": 0.1,
}
_ON_IMAGES: Settings = {
    "actors.envs": 32,
    "actors.round_length": 32,
    "learner.epochs": 3,
    "learner.learning_rate": 5e-4,
    "learner.batch_size": 256,
    "policy.entropy_bonus": 0.01,
}
_WITH_A_MEMORY: Settings = {"network.hidden": [64], "learner.batch_size": 512}


def advantages(errors: Tensor, decays: Tensor, following: Tensor) -> Tensor:
    """Sum TD errors along each episode: A = error + decay * A[next] (Schulman et al. 2016).

    All are [steps]. `following` is how many rows later the same episode goes on, or else 0.
    Each pass doubles the steps that are summed, so a few vector operations serve any length.
    """
    later = torch.arange(len(errors), device=errors.device) + following
    decays = decays * (following > 0)
    for _ in range(len(errors).bit_length()):
        errors = errors + decays * errors[later]
        decays, later = decays * decays[later], later[later]
    return errors


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Give PPO's pessimistic estimate of each step's gain. Both tensors are [batch]."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


class RoundActorsConfig(ActorsConfig):
    """Describes actors whose rounds have the same size, however many the actors are."""

    round_length: Count = Field(default=64, le=65_536)
    """Each environment takes this many steps in a round."""
    max_policy_lag: Whole = Field(default=1, ge=0, le=16)
    """A round is played with weights that are at most this many rounds old. At 0, actors wait."""

    @property
    def chunk_length(self) -> int:
        return self.round_length


class PPOLearnerConfig(AdamConfig):
    """Says how a round is learnt from."""

    batch_size: Count = Field(default=256, le=65_536)
    """Each update uses this many transitions."""
    epochs: Count = Field(default=8, le=1_000)
    """Each round is learnt from this many times."""


class PPOPolicyConfig(PolicyConfig):
    """Describes PPO's objective."""

    clip: Positive = 0.2
    """Nothing is gained by changing an action's probability by more than this share in a round."""
    gae_lambda: Fraction = 0.95
    """An advantage weighs each later TD error by this factor, times `gamma`, for each step."""
    value_weight: Positive = 0.5
    """Weight of the critic's squared error in the loss."""


class PPOConfig(NetworkAgentConfig):
    """Holds the settings of `ppo`."""

    network: MemoryNetworkConfig = MemoryNetworkConfig()
    actors: RoundActorsConfig = RoundActorsConfig()
    learner: PPOLearnerConfig = PPOLearnerConfig()
    policy: PPOPolicyConfig = PPOPolicyConfig()


class FactoredHead(Head):
    """Gives logits and means, and standard deviations that are learnt but the same in any state."""

    def __init__(self, width: int, spec: EnvSpec) -> None:
        super().__init__(width, spec.action_width)
        self.log_std = nn.Parameter(torch.full((spec.continuous,), _FIRST_LOG_STD))
        self.weight.data *= 0.1  # so that the first policy is alike in every state

    def forward(self, input: Tensor) -> Tensor:
        return torch.cat([super().forward(input), self.log_std.expand(input.shape[0], -1)], 1)

    def preferences(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.out_features]


class Critic(nn.Module):
    """Gives a state's value from the actor's encoder, in units of the returns' root mean square."""

    def __init__(self, width: int, config: PPOConfig) -> None:
        super().__init__()
        self.core = DenseCore(width, config.network)
        self.head, self.normalizer = Head(self.core.width, 1), ValueNormalizer()
        self.head.weight.data *= 0.1
        nn.init.zeros_(self.head.bias)


class Minibatch(NamedTuple):
    """Holds steps, with all that is fixed for their round."""

    inputs: list[Tensor]
    action: Tensor
    allowed: Tensor | None
    log_pi: Tensor
    importance: Tensor
    advantage: Tensor
    target: Tensor
    sequences: Sequences | None = None


class PPOTrainer(Trainer):
    """Counts all the epochs over one round as one update."""

    def __init__(self, config: PPOConfig, spec: EnvSpec, actor: Network) -> None:
        self.config, self.actor = config, actor
        width = actor.head.in_features if config.network.memory else actor.encoder.width
        self.critic = Critic(width, config).to(actor.device)
        self._distribution = FactoredDistribution(spec, actor.device)
        group = ParameterGroup([*actor.parameters(), *self.critic.parameters()])
        self._optimizer = Optimizer([group], config.learner)
        self._rate = torch.zeros((), device=actor.device)  # a CUDA graph would bake in a float
        self._step = actor.graphed(self._descend)

    def calibrate(self, sample: Batch) -> None:
        self.actor.encoder.calibrate(sample.observation)

    def update(self, batch: Batch, learning_rate: float) -> Update:
        self._rate.fill_(learning_rate)
        self.updates += 1
        steps = self.whole_round(batch)
        rng = random_stream(self.config.seed, Purpose.SAMPLING, self.updates)
        results = [self._step(minibatch) for minibatch in self._minibatches(steps, rng)]
        metrics = map_arrays(lambda *each: torch.stack(each).mean(), *results)
        value = steps.target.mean() * self.critic.normalizer.unit
        return Update(metrics | {"q": value, "importance": steps.importance.mean()})

    @torch.no_grad()
    def whole_round(self, batch: Batch) -> Minibatch:
        """Move the normalizers first, so that the ratio is 1 until a gradient step changes it."""
        actor, critic, following = self.actor, self.critic, batch.extras["following"]
        actor.track(batch.observation)
        inputs, outputs, values, next_values = self._first_pass(batch)
        allowed = batch.observation.get(MASK)
        log_pi, _ = self._distribution.evaluate(outputs, batch.action, allowed)
        played, _ = self._distribution.evaluate(batch.extras["outputs"], batch.action, allowed)
        importance = (log_pi - played).exp().clamp(max=_MAX_IMPORTANCE)

        unit = critic.normalizer.unit
        errors = batch.reward + unit * (batch.discount * next_values - values)
        advantage = advantages(errors, batch.discount * self.config.policy.gae_lambda, following)
        returns = advantage + unit * values
        critic.normalizer.track_for(returns, critic.head)
        advantage = advantage / unit  # so that the floor below is small for rewards of any size
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        return Minibatch(
            inputs, batch.action, allowed, log_pi, importance, advantage, returns / unit
        )

    def loss(self, batch: Minibatch) -> tuple[Tensor, Tensors]:
        policy, (outputs, values) = self.config.policy, self._outputs(batch.inputs, batch.sequences)
        log_pi, entropies = self._distribution.evaluate(outputs, batch.action, batch.allowed)
        ratio, entropy = (log_pi - batch.log_pi).exp(), entropies.mean()
        gain = (batch.importance * clipped_objective(ratio, batch.advantage, policy.clip)).mean()
        value_loss = nn.functional.mse_loss(values, batch.target)
        loss = policy.value_weight * value_loss - gain - policy.entropy_bonus * entropy
        change = (ratio.detach() - 1).abs().mean()
        metrics = {"loss": loss, "value_loss": value_loss, "entropy": entropy, "change": change}
        return loss, {name: value.detach() for name, value in metrics.items()}

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.actor.weights(), {})

    def state(self) -> State:
        weights = {"actor": self.actor.weights(), "critic": weights_of(self.critic)}
        return weights | {"optimizer": self._optimizer.state()}

    def start_from(self, policy: Arrays, state: State) -> None:
        self.restore(state | {"actor": policy})

    def restore(self, state: State) -> None:
        self.actor.load(state["actor"])
        load_weights(self.critic, state["critic"])
        self._optimizer.restore(state["optimizer"])

    def _first_pass(self, batch: Batch) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """Give each step's inputs, the actor's outputs, its value, and the value where it led."""
        inputs, following = self.actor.inputs(batch.observation), batch.extras["following"]
        outputs, values = self._outputs(inputs)
        next_values = values[torch.arange(len(batch), device=values.device) + following]
        last: Tensors = {name: x[following == 0] for name, x in batch.next_observation.items()}
        next_values[following == 0] = self._outputs(self.actor.inputs(last))[1]
        return inputs, outputs, values, next_values

    def _minibatches(self, steps: Minibatch, rng: np.random.Generator) -> Iterator[Minibatch]:
        count, learner = len(steps.action), self.config.learner
        size = min(learner.batch_size, count)
        orders = np.array([rng.permutation(count) for _ in range(learner.epochs)])
        whole_batches = orders[:, : count // size * size].reshape(-1, size)
        for rows in torch.from_numpy(whole_batches).to(self.actor.device):
            yield _rows_of(steps, rows)

    def _outputs(
        self, inputs: list[Tensor], sequences: Sequences | None = None
    ) -> tuple[Tensor, Tensor]:
        actor, critic = self.actor, self.critic
        with actor.body_precision():
            features = actor.encoder.forward(inputs)
            for_actor, for_critic = actor.core.forward(features), critic.core.forward(features)
        return actor.head.forward(for_actor), critic.head.forward(for_critic).squeeze(1)

    def _descend(self, batch: Minibatch) -> Tensors:
        loss, metrics = self.loss(batch)
        return metrics | {"gradient_norm": self._optimizer.step(loss, self._rate)}


def _rows_of(steps: Minibatch, rows: Tensor, sequences: Sequences | None = None) -> Minibatch:
    columns = (None if column is None else column[rows] for column in steps[1:-1])
    return Minibatch._make(([each[rows] for each in steps.inputs], *columns, sequences))


def in_sequences(following: Array) -> tuple[Array, Array]:
    """Give an order that puts each episode's steps of a round together, and how many each has."""
    last = np.arange(len(following)) + following
    for _ in range(len(following).bit_length()):
        last = last[last]
    return np.argsort(last, kind="stable"), np.unique(last, return_counts=True)[1]


class RecurrentPPOTrainer(PPOTrainer):
    """Unrolls each episode's part of a round from its actor's state. The critic shares the GRU."""

    actor: RecurrentNetwork

    def __init__(self, config: PPOConfig, spec: EnvSpec, actor: RecurrentNetwork) -> None:
        super().__init__(config, spec, actor)
        self._spec, self._step = spec, self._descend  # its shapes vary, so it has no CUDA graph

    @torch.no_grad()
    def whole_round(self, batch: Batch) -> Minibatch:
        order, lengths = in_sequences(batch.extras["following"].numpy(force=True))
        batch = batch.map(lambda column: column[order])
        batch.extras["following"].clamp_(max=1)
        self.actor.memory.reward_normalizer.track(batch.reward[:, None])
        states = batch.extras["state"][lengths.cumsum() - lengths]
        self._closed = closed, _, rows = Sequences.of_steps(self._spec, batch, lengths, states)
        sequences = replace(closed, lengths=lengths, last_step=closed.last_step[rows])
        return super().whole_round(batch)._replace(sequences=sequences)

    def _first_pass(self, batch: Batch) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        sequences, seen, rows = self._closed
        outputs, values = self._outputs(inputs := self.actor.inputs(seen), sequences)
        return [each[rows] for each in inputs], outputs[rows], values[rows], values[rows + 1]

    def _minibatches(self, steps: Minibatch, rng: np.random.Generator) -> Iterator[Minibatch]:
        assert steps.sequences
        count, learner = len(steps.sequences.lengths), self.config.learner
        parts = min(max(1, len(steps.action) // learner.batch_size), count)
        for _ in range(learner.epochs):
            for chosen in np.array_split(rng.permutation(count), parts):
                sequences, rows = steps.sequences.pick(chosen)
                yield _rows_of(steps, rows, sequences)

    def _outputs(
        self, inputs: list[Tensor], sequences: Sequences | None = None
    ) -> tuple[Tensor, Tensor]:
        assert sequences
        hidden, critic = self.actor.unrolled(inputs, sequences), self.critic
        values = critic.head.forward(critic.core.forward(hidden)).squeeze(1)
        return self.actor.head.forward(hidden), values


class PPO(NetworkAgent[PPOConfig]):
    """Learns a policy over any kind of action, from each round of play a few times."""

    config_class = PPOConfig

    @classmethod
    def takes(cls, spec: EnvSpec) -> bool:
        return True

    @classmethod
    def fits_episodes(cls, task: Task) -> bool:
        return bool(task.chosen.get("network.memory")) and "actors.round_length" not in task.chosen

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        settings, spec = _DEFAULTS.copy(), task.traits and task.traits.spec
        if spec and spec.continuous:
            settings |= _ON_CONTINUOUS | ({} if task.chosen.get("minutes") else {"steps": _STEPS})
        if is_atari(task.env_id) or (spec and spec.has_images):
            settings |= _ON_IMAGES
        elif task.chosen.get("network.memory"):
            settings |= _WITH_A_MEMORY
        if task.chosen.get("network.memory"):  # so that most episodes lie within one round
            length = max(2 * episode_steps(task), 64)
            settings["actors.round_length"] = min(length, MAX_EPISODE_SPAN)
        if is_atari(task.env_id):
            settings |= SMALL_SCREEN | task.full_screen_if_asked
        return settings

    @property
    def cores_per_actor(self) -> int:
        return 4 if self.spec.has_images else 1

    def head(self, width: int) -> Head:
        return FactoredHead(width, self.spec)

    def network(self, device: torch.device = CPU) -> Network:
        config, clips = self.config.network, self.config.actors.clip_rewards
        if config.memory:
            return RecurrentNetwork(self.spec, config, self.head, config.memory, clips, device)
        return super().network(device)

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        sampler = partial(SamplingPolicy, spec=self.spec)
        return policy_for(self.network(device), self.spec, sampler, whole=True)

    def evaluation_policy(self, device: torch.device) -> Policy:
        mode = partial(ModePolicy, spec=self.spec, epsilon=self.config.eval.epsilon)
        return policy_for(self.network(device), self.spec, mode)

    def store(self) -> StoreSpec:
        return QueueSpec(self.config, self.config.actors.max_policy_lag)

    def trainer(self, device: torch.device) -> Trainer:
        if isinstance(network := self.network(device), RecurrentNetwork):
            return RecurrentPPOTrainer(self.config, self.spec, network)
        return PPOTrainer(self.config, self.spec, network)
