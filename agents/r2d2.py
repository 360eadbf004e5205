"""Recurrent replay distributed DQN (Kapturowski et al. 2019): Ape-X with a memory."""

from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..actors.adders import Adder
from ..actors.sequences import SequenceAdder
from ..core.config.defaults import MAX_EPISODE_SPAN, Task, is_atari
from ..core.config.settings import Count, Real, ReplayConfig, Settings, Whole
from ..core.protocols import Policy
from ..core.specs import MASK, EnvSpec
from ..core.types import Array, Arrays
from ..learner.trainer import Batch, Update
from ..models.memory import RecurrentNetwork, Sequences, places
from ..models.network import CPU
from ..replay.sequences import SequenceReplaySpec
from ..replay.store import StoreSpec
from .dqn import Apex, DQNConfig, DQNLearnerConfig, DQNNetworkConfig, DQNTrainer
from .losses import bootstrap_value, chosen, masked, munchausen_bonus, weighted_huber
from .memory import MemoryNetworkConfig, MemoryPolicy, episode_steps
from .policies import ExploringPolicy, GreedyPolicy

_MAX_SHARE = 0.9  # of a sequence's priority is its largest error, and the rest is the mean
_MIN_SEQUENCES, _MIN_BATCH_STEPS = 16, 256

_DEFAULTS: Settings = {
    "n_step": 8,
    "network.hidden": [64],
    "network.memory": 64,
    "learner.learning_rate": 6e-3,
    "learner.ramp_updates": 20,
    "exploration.max_repeats": 1,
}
_ON_IMAGES: Settings = {
    "network.memory": 128,
    "learner.learning_rate": 1e-3,
    "learner.ramp_updates": 50,
}


def n_step_targets(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, is_last: Tensor, n: int
) -> Tensor:
    """Give n-step returns along sequences that lie end to end. All are [steps].

    A window is cut at its sequence's last step, and bootstraps from the value after that.
    """
    targets = one_step = rewards + discounts * next_values
    for _ in range(n - 1):
        targets = torch.where(is_last, one_step, rewards + discounts * targets.roll(-1))
    return targets


def sequence_priorities(errors: Tensor, sequence: Tensor, count: int) -> Tensor:
    """Mix each sequence's largest and mean absolute error. The tensors are [steps]."""
    pool = partial(errors.new_zeros(count).scatter_reduce, 0, sequence, errors, include_self=False)
    return _MAX_SHARE * pool("amax") + (1 - _MAX_SHARE) * pool("mean")


def first_priorities(columns: Arrays) -> Array:
    """Use one-step errors of the values that the actor saw, which cost no second pass."""
    offsets, length = np.arange(columns["reward"].shape[1]), columns["length"][:, None]
    following = columns["discount"] * np.roll(columns["best_value"], -1, 1)
    errors = abs(columns["reward"] + following - columns["value"])
    is_known = (offsets < length - 1) | (columns["discount"] == 0)
    errors = np.where(is_known, errors, 0)
    row, step = np.nonzero((columns["burn_in"][:, None] <= offsets) & (offsets < length))
    counted = torch.from_numpy(errors[row, step]), torch.from_numpy(row)
    return sequence_priorities(*counted, len(length)).numpy()


class R2D2NetworkConfig(DQNNetworkConfig, MemoryNetworkConfig):
    """Describes a network that always has a memory."""

    memory: Count = Field(default=64, le=4_096)
    """A GRU of this many units follows the dense layers."""


class R2D2LearnerConfig(DQNLearnerConfig):
    """Adds an auxiliary loss to the learner's settings."""

    reward_weight: Real = Field(default=10.0, ge=0)
    """Weight of a loss for predicting each step's reward, which shows the GRU what to remember."""


class SequenceReplayConfig(ReplayConfig):
    """Says how episodes are cut into sequences."""

    sequence_length: Count = Field(default=32, le=4_096)
    """A sequence has at most this many steps. By default it is fitted to the episodes."""
    burn_in: Whole = Field(default=8, ge=0)
    """A sequence that continues an episode first repeats this many steps, which have no loss."""

    @model_validator(mode="after")
    def _leaves_steps_to_learn(self) -> Self:
        if self.burn_in >= self.sequence_length:
            raise ValueError(f"burn_in should be below sequence_length, {self.sequence_length}")
        return self


class R2D2Config(DQNConfig):
    """Holds the settings of `r2d2`."""

    fixed_on_resume = (*DQNConfig.fixed_on_resume, "replay.sequence_length")

    network: R2D2NetworkConfig = R2D2NetworkConfig()
    learner: R2D2LearnerConfig = R2D2LearnerConfig()
    replay: SequenceReplayConfig = SequenceReplayConfig()

    @model_validator(mode="after")
    def _keeps_its_n_step(self) -> Self:
        if self.n_step_decay_share:
            raise ValueError("r2d2 takes only n_step_decay_share=0")
        return self


class ValuingPolicy(ExploringPolicy):
    """Explores, and notes the values that first priorities are made from."""

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        action, _ = super().choose(preferences, rng)
        value = preferences[np.arange(len(action)), action]
        return action, {"value": value, "best_value": preferences.max(1)}


class SequenceBatch(NamedTuple):
    """Holds the input of one update. The first four have a row for where each sequence ends too."""

    inputs: list[Tensor]
    sequences: Sequences
    target_q: Tensor
    allowed: Tensor | None
    steps: Batch
    rows: Tensor
    """Holds the row of each step."""


class R2D2Trainer(DQNTrainer):
    """Unrolls both networks from each sequence's stored state."""

    online: RecurrentNetwork
    _target: RecurrentNetwork

    def __init__(self, config: R2D2Config, spec: EnvSpec, network: RecurrentNetwork) -> None:
        super().__init__(config, network)
        self._spec, self._n_step = spec, config.n_step
        self._reward_weight = config.learner.reward_weight
        self._per_batch = max(1, config.learner.batch_size // config.replay.sequence_length)
        self._selector = None  # the online network's own unroll already has its values
        self._step = self._descend_along  # its shapes vary, so it has no CUDA graph

    def prepare(self, sample: Batch) -> list[SequenceBatch]:
        own = {name: sample.extras[name].split(self._per_batch) for name in sample.extras}
        batches, first = [], 0
        for state, length, burn_in in zip(own["state"], own["length"], own["burn_in"], strict=True):
            lengths = length.numpy(force=True)
            steps = sample.rows(slice(first, first := first + int(lengths.sum())))
            place = torch.from_numpy(places(lengths)).to(state.device)
            sequence = torch.repeat_interleave(length, output_size=len(steps))
            steps.extras.update(sequence=sequence, is_last=place == length[sequence] - 1)
            steps.extras["learnt"] = (place >= burn_in[sequence]).nonzero().squeeze(1)
            sequences, seen, rows = Sequences.of_steps(self._spec, steps, lengths, state)
            inputs = self._target.inputs(seen)
            target_q = self._target.scaled_head(self._target.unrolled(inputs, sequences))
            batches.append(SequenceBatch(inputs, sequences, target_q, seen.get(MASK), steps, rows))
        return batches

    def values_and_targets(self, batch: SequenceBatch, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Give each step's Q-value and its target, burn-in included. `hidden` is the unroll."""
        steps, rows, config = batch.steps, batch.rows, self.config
        q = self.online.scaled_head(hidden)
        own = masked(q.detach(), batch.allowed)
        selector = own if config.double else masked(batch.target_q, batch.allowed)
        after = bootstrap_value(batch.target_q, selector, config.temperature)[rows + 1]
        is_last = steps.extras["is_last"]
        targets = n_step_targets(steps.reward, steps.discount, after, is_last, self._n_step)
        if config.munchausen:
            bonus = munchausen_bonus(own[rows], steps.action, config.temperature)
            targets = targets + config.munchausen * bonus
        return chosen(q[rows], steps.action), targets

    def _descend_along(self, batch: SequenceBatch) -> Update:
        steps, scaled, learnt = batch.steps, self.online.normalized, batch.steps.extras["learnt"]
        hidden = self.online.unrolled(batch.inputs, batch.sequences)
        guess = chosen(self.online.get_submodule("reward_head")(hidden)[batch.rows], steps.action)
        columns = *self.values_and_targets(batch, hidden), guess, steps.reward, steps.importance
        q, target, guess, reward, importance = (column[learnt] for column in columns)
        loss = weighted_huber(scaled(q), scaled(target), importance)
        loss = loss + self._reward_weight * weighted_huber(guess, scaled(reward), importance)
        update, sequence = self._descended(loss, q, target), steps.extras["sequence"][learnt]
        assert update.priorities is not None
        count = len(batch.sequences.lengths)
        return update._replace(priorities=sequence_priorities(update.priorities, sequence, count))


class R2D2(Apex):
    """Learns Ape-X's Q-values with a GRU, from a prioritized replay of sequences."""

    config_class = R2D2Config
    config: R2D2Config
    long_atari_defaults: ClassVar[Settings] = {}  # Ape-X's are for single transitions

    @classmethod
    def fits_episodes(cls, task: Task) -> bool:
        return "replay.sequence_length" not in task.chosen

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        has_images = is_atari(task.env_id) or bool(task.traits and task.traits.spec.has_images)
        settings = super().defaults(task) | (_ON_IMAGES if has_images else _DEFAULTS)
        length = min(episode_steps(task), MAX_EPISODE_SPAN)
        length = task.whole_number("replay.sequence_length", length)
        batch_size = max(0 if has_images else _MIN_SEQUENCES * length, _MIN_BATCH_STEPS)
        settings |= {
            "replay.sequence_length": length,
            "replay.burn_in": length // 4,
            "learner.batch_size": max(batch_size, 4 * length),
        }
        if not has_images:
            settings["learner.target_period_steps"] = batch_size  # which is 16 updates
        return settings

    def network(self, device: torch.device = CPU) -> RecurrentNetwork:
        config, clips = self.config.network, self.config.actors.clip_rewards
        network = RecurrentNetwork(self.spec, config, self.head, config.memory, clips, device)
        network.reward_head = nn.Linear(network.head.in_features, self.spec.action_count).to(device)
        return network

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        config = self.config
        explorer = partial(
            ValuingPolicy, config=config, exploration=config.exploration, actor=actor
        )
        return MemoryPolicy(self.network(device), self.spec, explorer)

    def evaluation_policy(self, device: torch.device) -> Policy:
        greedy = partial(GreedyPolicy, epsilon=self.config.eval.epsilon)
        return MemoryPolicy(self.network(device), self.spec, greedy)

    def adder(self, actor: int, policy: Policy) -> Adder:
        sizes = self.config.replay.sequence_length, self.config.replay.burn_in
        return SequenceAdder(actor, self.config, self.spec, *sizes, first_priorities)

    def store(self) -> StoreSpec:
        replay, width = self.config.replay, self.config.network.memory + 2  # an action, a reward
        return SequenceReplaySpec(
            self.config, self.spec, replay.sequence_length, replay.burn_in, width
        )

    def trainer(self, device: torch.device) -> R2D2Trainer:
        return R2D2Trainer(self.config, self.spec, self.network(device))
