"""The learner: takes batches, updates, returns priorities and broadcasts weights."""

import torch

from ..core.config import LearnerConfig
from ..core.errors import NotFiniteError
from ..core.metrics import Tally
from ..core.protocols import BatchSource, WeightSink
from ..core.types import Array, Sample, Snapshot, State
from .algorithm import Algorithm
from .device import batches_on


class Learner:
    def __init__(
        self,
        config: LearnerConfig,
        algorithm: Algorithm,
        device: torch.device,
        source: BatchSource,
        weights: WeightSink,
    ) -> None:
        self._config, self._algorithm, self._device = config, algorithm, device
        self._source, self._weights = source, weights
        self.tally = Tally()
        self._broadcast()

    def step(self) -> bool:
        """Learn from the batches that are ready. False if there are none."""
        sample = self._source.take()
        if sample is None:
            return False
        with self.tally.busy("learner"):
            priorities = self._learn(sample)
            if self._algorithm.updates >= self._next_broadcast:
                self._broadcast()
        self._source.update_priorities(sample.ids, priorities)
        return True

    def snapshot(self) -> Snapshot:
        return self._algorithm.snapshot()

    def device_name(self) -> str:
        return str(self._device)

    def state(self) -> State:
        return self._algorithm.state()

    def restore(self, state: State) -> None:
        self._algorithm.restore(state)
        self._broadcast()

    def _learn(self, sample: Sample) -> Array:
        decay = (1 - self._config.final_learning_rate_share) * sample.progress
        rate = self._config.learning_rate * (1 - decay)
        updates = [
            self._algorithm.update(batch, rate)
            for batch in batches_on(self._device, sample, self._config.batch_size)
        ]
        for name in updates[0].figures:
            total = torch.stack([update.figures[name] for update in updates]).sum()
            if not total.isfinite():
                raise NotFiniteError(f"the learner's {name} is NaN or infinite")
            self.tally.add(f"learner/{name}", total.item(), len(updates))
        self.tally.add("learner/learning_rate", rate)
        self.tally.add("learner/updates", len(updates))
        return torch.cat([update.priorities for update in updates]).cpu().numpy()

    def _broadcast(self) -> None:
        self._weights.publish(self.snapshot())
        self._next_broadcast = self._algorithm.updates + self._config.broadcast_period_updates
