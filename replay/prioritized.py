"""The replay as the other parts see it: a buffer behind a rate limiter and the step budget."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..core.budget import Budget
from ..core.config.settings import OffPolicyConfig, ReplayConfig
from ..core.seeds import Purpose, random_stream
from ..core.specs import EnvSpec, Field
from ..core.types import Array, Chunk, Sample, State
from .buffer import PrioritizedBuffer, transition_columns
from .store import Store, StoreSpec

# An episode has one more frame than it has steps. Spending this much a transition on spare frames
# covers episodes of any length for small observations, and of 70 steps or more for Atari.
_SPARE_FRAME_BYTES = 100
_ID_BYTES = 8
_SLOT_BYTES = 25  # a transition's id, its oldest frame's id and its share of the sum tree


@dataclass
class RateLimiter:
    """Holds the ratio of samples to steps, whichever side is faster.

    Each step after the warm-up earns credit for `samples_per_step` samples. The learner draws no
    more than the credit, and the actors wait while it is above `max_credit`.
    """

    samples_per_step: float
    warmup_steps: int
    max_credit: float
    """So long as this covers one batch, one side can always go on."""
    credit: float = 0.0
    """It is a balance, so that a new ratio on resume applies only to the steps still to come."""

    def add_steps(self, steps_before: int, steps_after: int) -> None:
        earning = steps_after - max(steps_before, self.warmup_steps)
        self.credit += max(0, earning) * self.samples_per_step


class ReplaySpec(StoreSpec):
    """Describes the prioritized replay. `extras` are the agent's own columns in it."""

    buffer_class = PrioritizedBuffer

    def __init__(
        self, config: OffPolicyConfig, env: EnvSpec, extras: Mapping[str, Field] | None = None
    ) -> None:
        self.env, self.seed, self.columns = env, config.seed, transition_columns(env, extras or {})
        own = {key: getattr(config.replay, key) for key in ReplayConfig.model_fields}
        self.replay = ReplayConfig(**own)  # an agent's subclass would need the agent to unpickle
        self.batch_size = self.rows_per_batch = config.learner.batch_size
        self.row_capacity = config.replay.capacity
        self.batches_per_fetch = config.batches_per_fetch
        self.broadcast_period = config.updates_in(config.learner.broadcast_period_steps)
        # Room for a fetch and a chunk on each side, so that neither waits on the other's latency.
        chunk_samples = config.actors.chunk_steps * config.replay.samples_per_step
        self.max_credit = 2 * (self.batch_size * self.batches_per_fetch + chunk_samples)
        steps_in_play = config.n_step + env.stack
        if config.actor_count > 1 or config.env.processes:  # other streams' frames come between
            steps_in_play += config.actors.chunk_length
        spare_share = min(1.0, _SPARE_FRAME_BYTES / env.frame_bytes)
        self.frame_capacity = math.ceil(config.replay.capacity * (1 + spare_share))
        self.frame_capacity += steps_in_play * config.env_count

    @property
    def nbytes(self) -> int:
        row = sum(field.nbytes for field in self.columns.values())
        frames = (self.frame_capacity + 1) * (self.env.frame_bytes + _ID_BYTES)
        return frames + (self.row_capacity + 1) * (row + _SLOT_BYTES)

    def build(self, budget: Budget) -> "Replay":
        return Replay(self, budget)


class Replay(Store):
    """Stores chunks, and samples batches from them by priority at a fixed ratio."""

    def __init__(self, spec: ReplaySpec, budget: Budget) -> None:
        replay, rng = spec.replay, random_stream(spec.seed, Purpose.SAMPLING)
        sizes, exponents = (spec.row_capacity, spec.frame_capacity), (replay.alpha, replay.beta)
        self.buffer = spec.buffer_class(spec.env, *sizes, *exponents, rng, spec.columns)
        super().__init__(budget, self.buffer.rings)
        self._batch_size, self._max_batches = spec.batch_size, spec.batches_per_fetch
        self._rows_per_batch = spec.rows_per_batch
        self._limiter = RateLimiter(replay.samples_per_step, replay.warmup_steps, spec.max_credit)
        self._version = 0  # the learner's, once it has learnt all that it has drawn

    @property
    def size(self) -> int:
        return self.buffer.size

    def wants_experience(self) -> bool:
        if self.halted or self._steps_left == 0:
            return False
        return self._limiter.credit < self._limiter.max_credit or not self.size

    def batches_ready(self) -> int:
        if self.halted or not self.size:
            return 0
        return min(self._max_batches, max(0, int(self._limiter.credit // self._batch_size)))

    def has_full_fetch(self) -> bool:
        return self.batches_ready() == self._max_batches or not self.wants_experience()

    def add(self, chunk: Chunk) -> bool:
        if not self.wants_experience():
            return False
        with self.metrics.busy("replay"):
            added = self.buffer.add(chunk, self._steps_left)
            if chunk.steps is not None:
                added = min(chunk.steps, self._steps_left or chunk.steps)
            self._limiter.add_steps(self._steps, self._steps + added)
            self._steps += added
            self.metrics.add("replay/first_priority", chunk.priority.sum(), len(chunk.priority))
            self.metrics.add("actors/weight_lag_updates", max(0, self._version - chunk.version))
        return True

    def sample(self, wait: bool = True) -> Sample | None:
        if not (batches := self.batches_ready()):
            return None
        with self.metrics.busy("replay"):
            sample = self.buffer.sample(batches, self._rows_per_batch, self.progress)
            count = len(sample.transitions)
            self._samples += count
            self._limiter.credit -= count
            self._version += batches
            steps_per_row = self._batch_size / self._rows_per_batch
            ages = self.buffer.added - np.asarray(sample.ids)
            self.metrics.add("replay/sample_age_steps", ages.sum() * steps_per_row, len(ages))
            self.metrics.add("replay/importance_weight", sample.transitions.importance.sum(), count)
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        with self.metrics.busy("replay"):
            self.buffer.update_priorities(ids, priorities)
            self.metrics.add("replay/priority_max", priorities.max())

    def follow(self, version: int) -> None:
        self._version = version

    def state(self) -> State:
        return super().state() | {"credit": self._limiter.credit, "buffer": self.buffer.state()}

    def restore(self, state: State) -> None:
        """Without its `buffer`, the replay starts empty, and is warmed up again."""
        super().restore(state)
        limiter = self._limiter
        if "buffer" in state:
            limiter.credit = state["credit"]
            self.buffer.restore(state["buffer"])
        else:
            limiter.credit = -min(self._steps, limiter.warmup_steps) * limiter.samples_per_step
