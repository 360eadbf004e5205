"""Deep Q-learning: Ape-X (Horgan et al. 2018), and DQN (Mnih et al. 2015) as its ablation."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..actors.adders import Adder, NStepAdder
from ..core.config.defaults import SMALL_SCREEN, Task, is_atari
from ..core.config.settings import (
    Count,
    Fraction,
    NetworkConfig,
    OffPolicyConfig,
    Positive,
    ReplayLearnerConfig,
    Settings,
)
from ..core.protocols import Policy
from ..core.specs import MASK
from ..core.types import Array, Arrays, Snapshot, State
from ..learner.optimizer import Optimizer
from ..learner.trainer import Batch, Trainer, Update
from ..models.inference import Inference
from ..models.network import CPU, DuelingHead, Head, Network, has_bf16
from ..replay.prioritized import ReplaySpec
from ..replay.store import StoreSpec
from .base import NetworkAgent
from .losses import bootstrap_value, chosen, masked, munchausen_bonus, weighted_huber
from .policies import ExplorationConfig, ExploringPolicy, Model

_ON_CARTPOLE: Settings = {
    "gamma": 0.997,
    "n_step": 20,
    "network.hidden": [64, 64],
    "network.scaling": True,
    "exploration.base": 0.3,
    "exploration.spread": 2.0,
    "exploration.decay_share": 0.01,
    "learner.learning_rate": 4e-3,
    "learner.target_period_steps": 128,
    # A policy that balances comes and goes, so each is looked at.
    "eval.episodes": 16,
    "eval.period_steps": 1_000,
    "eval.share": 20.0,
}
_ON_ATARI: Settings = {
    "n_step": 3,
    "exploration.decay_share": 0.05,
    "replay.capacity": 500_000,
    "learner.batch_size": 64,
    "learner.double": False,
    "learner.target_period_steps": 1_024,
    "learner.broadcast_period_steps": 1_024,
    "learner.prefetch_samples": 512,
}
# These start more slowly and end higher, so a short run does better without them.
_ON_LONG_ATARI: Settings = {
    "n_step_decay_share": 0.3,
    "exploration.decay_share": 0.03,
    "learner.averaging_share": 0.05,
    "learner.muon": True,
    "learner.batch_size": 256,
}
_LONG_STEPS = 1_000_000
# Two cores make about a million steps in these times.
_LONG_BF16_MINUTES, _LONG_FP32_MINUTES = 10, 20
_ON_ATARI_WITH_A_GPU: Settings = {
    "network.convolutions": [[32, 4, 2], [64, 4, 2], [64, 3, 1]],
    "network.hidden": [512],
    "actors.chunk_steps": 1_024,
    "replay.capacity": 1_000_000,
    "replay.samples_per_step": 8,
    "learner.batch_size": 256,
    "learner.target_period_steps": 4_096,
    "learner.broadcast_period_steps": 4_096,
    "learner.prefetch_samples": 2_048,
}
_ON_VECTORS: Settings = {
    "exploration.decay_share": 0.02,
    "exploration.max_repeats": 100,
    "learner.averaging_share": 0.05,
    "learner.target_period_steps": 128,  # rewards travel back one such period at a time
}
_ON_IMAGES: Settings = {"learner.averaging_share": 0.1}
_APEX_BY_KIND = {"cartpole": _ON_CARTPOLE, "atari": {"learner.munchausen": 0.9}}
_PLAIN: Settings = {
    "n_step": 1,
    "network.dueling": False,
    "network.layer_norm": False,
    "exploration.base": 0.05,
    "exploration.spread": 0,
    "exploration.decay_share": 0.1,
    "replay.alpha": 0,
    "replay.samples_per_step": 8,  # an update every 4 steps
    "learner.batch_size": 32,
    "learner.double": False,
}
_PLAIN_BY_KIND: dict[str, Settings] = {
    "atari": {
        "exploration.base": 0.01,
        "learner.learning_rate": 2.5e-4,
        "learner.adam_epsilon": 1.5e-4,
        "learner.target_period_steps": 2_000,
    },
    # With one-step returns and no double Q, quicker target copies let the values run away.
    "cartpole": {"gamma": 0.97, "learner.learning_rate": 2e-3, "learner.target_period_steps": 1000},
}


def _is_long(task: Task) -> bool:
    def is_under(budget: str, least: int) -> bool:
        given = task.chosen.get(budget)
        return isinstance(given, int | float) and given < least

    minutes = _LONG_BF16_MINUTES if has_bf16(CPU) else _LONG_FP32_MINUTES
    is_brief = not task.gpu_cores and is_under("minutes", minutes)
    return not (is_brief or is_under("steps", _LONG_STEPS))


class DQNNetworkConfig(NetworkConfig):
    """Adds the choice of a head to the network's settings."""

    dueling: bool = True
    """Whether the head is V + A - mean(A)."""


class DQNLearnerConfig(ReplayLearnerConfig):
    """Adds the form of the target, and the choice of an optimizer, to the learner's settings."""

    double: bool = True
    """Whether the online network picks the action that the target network values."""
    munchausen: Fraction = 0.0
    """Weight of the log-policy in the target, which widens the gaps between actions. 0 is off."""
    munchausen_temperature: Positive = 0.03
    """The temperature of the softmax policy in Munchausen targets, in units of reward."""
    target_period_steps: Count = 500
    """Steps between copies of the online network to the target network."""
    muon: bool = False
    """If true, the weights of the convolutions and dense layers take Muon's step, not Adam's."""

    @property
    def temperature(self) -> float:
        """It is 0 where the target takes a plain maximum."""
        return self.munchausen_temperature if self.munchausen else 0.0


class DQNConfig(OffPolicyConfig):
    """Holds the settings of `apex`, `dqn` and `dueling-dqn`."""

    n_step_decay_share: Fraction = 0.0
    """Share of the budget over which `n_step` falls to 1. At 0 it never falls."""
    network: DQNNetworkConfig = DQNNetworkConfig()
    learner: DQNLearnerConfig = DQNLearnerConfig()
    exploration: ExplorationConfig = ExplorationConfig()

    def n_step_at(self, progress: float) -> int:
        """Long returns carry the first rewards back sooner, and short ones end more exact."""
        fallen = min(1, progress / self.n_step_decay_share) if self.n_step_decay_share else 0
        return math.ceil(self.n_step - (self.n_step - 1) * fallen)

    @property
    def batches_per_fetch(self) -> int:
        """The batches of a fetch share one target network, so they must fit within its period."""
        period = int(self.updates_in(self.learner.target_period_steps))
        return max(1, min(super().batches_per_fetch, period))


class PrioritizingPolicy(ExploringPolicy):
    """Explores, and gives each transition the learner's own TD error as its first priority."""

    def __init__(self, online: Model, target: Model, config: DQNConfig, actor: int) -> None:
        super().__init__(online, config, config.exploration, actor)
        self._target, self._learner = target, config.learner

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        self._target.load(snapshot.target)

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        """Any Munchausen bonus is known by now, so it is taken off the action's value here."""
        action, learner = super().choose(preferences, rng)[0], self._learner
        value = preferences[np.arange(len(action)), action]
        if learner.munchausen:
            q, taken = torch.from_numpy(preferences), torch.from_numpy(action)
            bonus = munchausen_bonus(q, taken, learner.temperature).numpy()
            value = value - learner.munchausen * bonus
        return action, {"value": value}

    def priorities(self, columns: Arrays, reached: Arrays) -> Array:
        q = torch.from_numpy(self._target(reached))
        selector = torch.from_numpy(self._model(reached)) if self._learner.double else q
        selector = masked(selector, torch.from_numpy(reached[MASK]) if MASK in reached else None)
        value = bootstrap_value(q, selector, self._learner.temperature).numpy()
        error: Array = columns["reward"] + columns["discount"] * value - columns["value"]
        return abs(error)


class DQNBatch(NamedTuple):
    """Holds the input of one update, with everything that needs no gradient worked out."""

    inputs: list[Tensor]
    action: Tensor
    target: Tensor
    importance: Tensor
    allowed: Tensor | None


class DQNTrainer(Trainer):
    """Fits a network to targets from a copy of it. A variant replaces `target` and `loss`."""

    def __init__(self, config: DQNConfig, network: Network) -> None:
        self.config, self.online = config.learner, network
        self._target_period = config.updates_in(config.learner.target_period_steps)
        self._target = copy.deepcopy(network).frozen()
        self._target_weights = self._target.weights()  # for snapshots, which outnumber syncs
        # Double Q reads a copy of the online network, which updates cannot change under it.
        self._selector = copy.deepcopy(self._target) if config.learner.double else None
        by_muon = [layer.weight for layer in network.body_layers() if config.learner.muon]
        self._optimizer = Optimizer(network, config.learner, by_muon, network.dtype)
        # The rate is a tensor, because a CUDA graph would bake in a Python float.
        self._rate = torch.zeros((), device=network.device)
        self._step: Callable[[Any], Update] = network.graphed(self._descend)
        self._synced_at = 0.0  # the update at which the last sync fell due

    def target(self, sample: Batch, next_outputs: Tensor, selector: Tensor) -> Tensor:
        """Give the target network's n-step return, at the action that `selector` prefers."""
        value = bootstrap_value(next_outputs, selector, self.config.temperature)
        return sample.reward + sample.discount * value

    def loss(self, outputs: Tensor, batch: DQNBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Give the loss, and each transition's Q-value and target."""
        q, target, scaled = chosen(outputs, batch.action), batch.target, self.online.normalized
        if self.config.munchausen:  # from the online network, whose values are already at hand
            choices = masked(outputs.detach(), batch.allowed)
            bonus = munchausen_bonus(choices, batch.action, self.config.temperature)
            target = target + self.config.munchausen * bonus
        return weighted_huber(scaled(q), scaled(target), batch.importance), q, target

    def calibrate(self, sample: Batch) -> None:
        self.online.encoder.calibrate(sample.observation)
        self._sync_target(sample)

    def refresh(self, sample: Batch) -> None:
        if (periods := (self.updates - self._synced_at) // self._target_period) > 0:
            self._sync_target(sample)
            self._synced_at += periods * self._target_period
        if self._selector:
            self._selector.copy_from(self.online)

    def prepare(self, sample: Batch) -> list[Any]:
        reached = self._target.inputs(sample.next_observation)
        outputs = self._target(reached)
        chooser = self._selector(reached) if self._selector else outputs
        selector = self._target.head.preferences(chooser)
        target = self.target(sample, outputs, masked(selector, sample.next_observation.get(MASK)))
        inputs, allowed = self._target.inputs(sample.observation), sample.observation.get(MASK)
        batches = []
        for start in range(0, len(sample), self.config.batch_size):
            rows = slice(start, start + self.config.batch_size)
            columns = (column[rows] for column in (sample.action, target, sample.importance))
            mask = None if allowed is None else allowed[rows]
            batches.append(DQNBatch._make(([x[rows] for x in inputs], *columns, mask)))
        return batches

    def update(self, batch: DQNBatch, learning_rate: float) -> Update:
        self._rate.fill_(learning_rate)
        self.updates += 1
        return self._step(batch)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.online.weights(), self._target_weights)

    def state(self) -> State:
        weights = {"online": self.online.weights(), "target": self._target_weights}
        return weights | {"synced_at": self._synced_at, "optimizer": self._optimizer.state()}

    def restore(self, state: State) -> None:
        self.online.load(state["online"])
        self._target.load(state["target"])
        self._target_weights, self._synced_at = self._target.weights(), state["synced_at"]
        self._optimizer.restore(state["optimizer"])

    def start_from(self, policy: Arrays, state: State) -> None:
        self.restore(state | {"online": policy, "target": policy, "synced_at": 0.0})

    def _descend(self, batch: DQNBatch) -> Update:
        return self._descended(*self.loss(self.online(batch.inputs), batch))

    def _descended(self, loss: Tensor, q: Tensor, target: Tensor) -> Update:
        norm = self._optimizer.step(loss, self._rate)
        q, error = q.detach(), (target - q.detach()).abs()
        metrics = {"loss": loss.detach(), "q": q.mean(), "td_error": error.mean()}
        return Update(metrics | {"gradient_norm": norm}, priorities=error)

    def _sync_target(self, sample: Batch) -> None:
        """The normalizers move only here, so the two networks always read an observation alike."""
        self.online.track(sample.observation, sample.reward)
        self._target.copy_from(self.online)
        self._target_weights = self._target.weights()


class Apex(NetworkAgent[DQNConfig]):
    """Learns double, dueling, n-step Q-values from a prioritized replay."""

    config_class: ClassVar[type[DQNConfig]] = DQNConfig
    has_q_values = True
    long_atari_defaults: ClassVar[Settings] = _ON_LONG_ATARI

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        settings = _APEX_BY_KIND.get(task.kind, {})
        if task.kind == "other" and task.traits:
            return _ON_IMAGES if task.traits.spec.has_images else _ON_VECTORS
        if not is_atari(task.env_id):
            return settings
        settings = settings | SMALL_SCREEN | _ON_ATARI
        if _is_long(task):
            settings |= cls.long_atari_defaults
        if task.gpu_cores:  # more than 128 games would only wait for the replay
            games = min(max(32, 8 * task.gpu_cores), 128)
            settings |= _ON_ATARI_WITH_A_GPU | {"actors.envs": games}
        return settings | task.full_screen_if_asked

    def head(self, width: int) -> Head:
        return (DuelingHead if self.config.network.dueling else Head)(width, self.spec.action_count)

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        online, config = Inference(self.network(device)), self.config
        if not config.replay.alpha:
            return ExploringPolicy(online, config, config.exploration, actor)
        return PrioritizingPolicy(online, Inference(self.network(device)), config, actor)

    def adder(self, actor: int, policy: Policy) -> Adder:
        prioritize = policy.priorities if isinstance(policy, PrioritizingPolicy) else None
        config = self.config
        if config.n_step_decay_share and isinstance(policy, ExploringPolicy):
            return NStepAdder(
                actor, config, self.spec, prioritize, lambda: config.n_step_at(policy.progress)
            )
        return NStepAdder(actor, config, self.spec, prioritize)

    def store(self) -> StoreSpec:
        return ReplaySpec(self.config, self.spec)

    def trainer(self, device: torch.device) -> Trainer:
        return DQNTrainer(self.config, self.network(device))


class DQN(Apex):
    """Follows the 2015 method, which is Ape-X with each of its improvements turned off."""

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        return _PLAIN | _PLAIN_BY_KIND.get(task.kind, {})


class DuelingDQN(DQN):
    """Gives the 2015 method a dueling head, and changes nothing else."""

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        return super().defaults(task) | {"network.dueling": True}
