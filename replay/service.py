"""The replay as the other parts see it: a buffer behind a rate limiter and the step budget."""

from ..core.budget import Budget
from ..core.config import Config
from ..core.seeds import Purpose, random_stream
from ..core.types import Array, Chunk, EnvSpec, Sample, State
from .buffer import PrioritizedBuffer
from .limiter import RateLimiter
from .sizing import frame_capacity
from .store import Store


class Replay(Store):
    def __init__(self, config: Config, spec: EnvSpec, budget: Budget) -> None:
        replay, learner = config.replay, config.learner
        self._batch_size, self._most_batches = learner.batch_size, config.batches_per_fetch
        self.buffer = PrioritizedBuffer(
            spec,
            replay.capacity,
            frame_capacity(config, spec),
            replay.alpha,
            replay.beta,
            random_stream(config.seed, Purpose.SAMPLING),
        )
        super().__init__(budget, self.buffer.rings)
        # Room for a fetch and a chunk on each side, so that neither waits on the other's latency.
        fetch = self._batch_size * self._most_batches
        lead = 2 * (fetch + config.actors.chunk_steps * replay.samples_per_step)
        self._limiter = RateLimiter(replay.samples_per_step, replay.warmup_steps, lead)
        self._version = 0  # the learner's, once it has learnt all that it has drawn

    @property
    def size(self) -> int:
        return self.buffer.size

    def wants_experience(self) -> bool:
        if self.halted or self._steps_left == 0:
            return False
        return self._limiter.may_add or not self.size

    def batches_ready(self) -> int:
        if self.halted or not self.size:
            return 0
        return min(self._most_batches, max(0, int(self._limiter.owed // self._batch_size)))

    def offer(self, chunk: Chunk) -> bool:
        if not self.wants_experience():
            return False
        with self.tally.busy("replay"):
            added = self.buffer.add(chunk, self._steps_left)
            self._limiter.pay(self._steps, self._steps + added)
            self._steps += added
            self.tally.add("replay/first_priority", chunk.priority.sum(), len(chunk))
            self.tally.add("actors/weight_lag_updates", max(0, self._version - chunk.version))
        return True

    def take(self, patient: bool = True) -> Sample | None:
        if not (batches := self.batches_ready()):
            return None
        with self.tally.busy("replay"):
            sample = self.buffer.sample(batches, self._batch_size, self.progress)
            count = len(sample.ids)
            self._samples += count
            self._limiter.owed -= count
            self._version += batches
            self.tally.add("replay/sample_age_steps", (self.buffer.added - sample.ids).sum(), count)
            self.tally.add("replay/importance_weight", sample.weight.sum(), count)
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        with self.tally.busy("replay"):
            self.buffer.update_priorities(ids, priorities)
            self.tally.add("replay/priority_max", priorities.max())

    def follow(self, version: int) -> None:
        self._version = version

    def state(self) -> State:
        return super().state() | {"owed": self._limiter.owed, "buffer": self.buffer.state()}

    def restore(self, state: State) -> None:
        """Without its `buffer`, the replay starts empty, and is warmed up again."""
        super().restore(state)
        if "buffer" in state:
            self._limiter.owed = state["owed"]
            self.buffer.restore(state["buffer"])
        else:
            self._limiter.warm_up_again(self._steps)
