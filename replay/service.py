"""The replay as the other parts see it: a buffer behind a rate limiter and the step budget."""

from ..core.budget import Budget
from ..core.config import Config
from ..core.metrics import Tally
from ..core.seeds import Purpose, random_stream
from ..core.types import Array, Chunk, EnvSpec, ReplayStatus, Sample, State
from .buffer import PrioritizedBuffer
from .limiter import RateLimiter
from .sizing import frame_capacity


class Replay:
    """An `ExperienceSink` and a `BatchSource`. Its count of steps is the run's."""

    def __init__(self, config: Config, spec: EnvSpec, budget: Budget) -> None:
        replay, learner = config.replay, config.learner
        self._budget = budget
        self._batch_size, self._most_batches = learner.batch_size, config.batches_per_fetch
        self.buffer = PrioritizedBuffer(
            spec,
            replay.capacity,
            frame_capacity(config, spec),
            replay.alpha,
            replay.beta,
            random_stream(config.seed, Purpose.SAMPLING),
        )
        # Room for a fetch and a chunk on each side, so that neither waits on the other's latency.
        fetch = self._batch_size * self._most_batches
        lead = 2 * (fetch + config.actors.chunk_steps * replay.samples_per_step)
        self._limiter = RateLimiter(replay.samples_per_step, replay.warmup_steps, lead)
        self._samples = 0
        self.tally = Tally()

    @property
    def progress(self) -> float:
        return self._budget.progress(self.buffer.added)

    def wants_experience(self) -> bool:
        if self._steps_left == 0:
            return False
        return self._limiter.may_add(self.buffer.added, self._samples) or not self.buffer.size

    def batches_ready(self) -> int:
        owed = self._limiter.owed(self.buffer.added, self._samples)
        return min(self._most_batches, int(owed // self._batch_size)) if self.buffer.size else 0

    def offer(self, chunk: Chunk) -> bool:
        if not self.wants_experience():
            return False
        with self.tally.busy("replay"):
            self.buffer.add(chunk, self._steps_left)
            self.tally.add("replay/first_priority", chunk.priority.sum(), len(chunk))
            lag = self._samples // self._batch_size - chunk.version
            self.tally.add("actors/weight_lag_updates", lag)
        return True

    def take(self, patient: bool = True) -> Sample | None:
        if not (batches := self.batches_ready()):
            return None
        with self.tally.busy("replay"):
            sample = self.buffer.sample(batches, self._batch_size, self.progress)
            count = len(sample.ids)
            self._samples += count
            self.tally.add("replay/sample_age_steps", (self.buffer.added - sample.ids).sum(), count)
            self.tally.add("replay/importance_weight", sample.weight.sum(), count)
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        with self.tally.busy("replay"):
            self.buffer.update_priorities(ids, priorities)
            self.tally.add("replay/priority_max", priorities.max())

    def status(self) -> ReplayStatus:
        return ReplayStatus(
            env_steps=self.buffer.added,
            samples=self._samples,
            size=self.buffer.size,
            progress=self.progress,
            exhausted=self._steps_left == 0 and not self.batches_ready(),
        )

    def state(self) -> State:
        return {"samples": self._samples, "buffer": self.buffer.state()}

    def restore(self, state: State) -> None:
        self._samples = state["samples"]
        self.buffer.restore(state["buffer"])

    @property
    def _steps_left(self) -> int | None:
        return self._budget.steps_left(self.buffer.added)
