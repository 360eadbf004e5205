"""The learner's loop: sample, update, return priorities, and broadcast the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch

from ..core.config.settings import LearnerConfig
from ..core.metrics import Metrics
from ..core.protocols import BatchSource, WeightSink
from ..core.types import Snapshot, State
from ..core.watchdog import Watchdog
from .averaging import WeightAverage
from .optimizer import learning_rate
from .pipeline import BatchPipeline, ResultPipeline
from .trainer import Trainer


class LearnerCounts(NamedTuple):
    """Counts the updates made, and the samples learnt from."""

    updates: int = 0
    samples: int = 0


class Learner:
    """Runs an agent's trainer on whatever a `BatchSource` gives."""

    def __init__(
        self,
        config: LearnerConfig,
        trainer: Trainer,
        device: torch.device,
        source: BatchSource,
        weights: WeightSink,
        broadcast_period: float = 1.0,
        look_ahead: bool = False,
        read_late: bool = False,
        calibrates: bool = True,
    ) -> None:
        """`broadcast_period` is in updates. The arguments after it are the pipelines'."""
        self._config, self._trainer, self._source = config, trainer, source
        self._weights, self._broadcast_period = weights, broadcast_period
        self._batches = BatchPipeline(source, trainer, device, look_ahead, calibrates)
        self._results = ResultPipeline(source, device, read_late)
        self._samples = 0
        self._has_failed = False
        self.metrics = Metrics()
        self._start_averaging()
        self._broadcast()

    def step(self) -> bool:
        """Learn from one sample. False means that there was nothing to do."""
        prepared = self._batches.next(self.metrics)
        with self.metrics.busy("learner"), Watchdog("an update"), self._noting_failure():
            if prepared is None:
                return self._results.flush(self.metrics) or self._batches.upcoming is not None
            updates = []
            for batch in prepared.batches:
                rate = learning_rate(self._config, self._trainer.updates, prepared.progress)
                updates.append(self._trainer.update(batch, rate))
            self._samples += prepared.size
            self.metrics.add("learner/learning_rate", rate)
            self._results.put(prepared.ids, updates, self.metrics)
            if self._average and self._average.is_due(self._trainer.updates):
                self._check_sound()
                self._average.add(self._trainer.snapshot())
            if self._trainer.updates >= self._next_broadcast:
                self._broadcast()
        return True

    def finish(self) -> None:
        """Learn from all that was drawn before the source halted."""
        self._check_sound()
        while self.step() or not self._source.halted:
            pass

    def report(self) -> LearnerCounts:
        return LearnerCounts(self._trainer.updates, self._samples)

    def snapshot(self) -> Snapshot:
        self._check_sound()
        newest, average = self._trainer.snapshot(), self._average
        return replace(newest, averaged=average.including(newest)) if average else newest

    def state(self) -> State:
        self._check_sound()
        trainer = self._trainer.state() | {"updates": self._trainer.updates}
        average = self._average and self._average.state()
        return {"samples": self._samples, "trainer": trainer, "average": average}

    def restore(self, state: State) -> None:
        """`state` is its own, or else has under `init` the policy that a new run starts from."""
        if "init" in state:
            self._trainer.start_from(state["init"], state["trainer"])
        else:
            self._samples, self._trainer.updates = state["samples"], state["trainer"]["updates"]
            self._trainer.restore(state["trainer"])
        self._start_averaging()
        if self._average and state.get("average"):
            self._average.restore(state["average"])
        self._broadcast()

    def close(self) -> None:
        self._batches.close()

    def _start_averaging(self) -> None:
        share = self._config.averaging_share
        self._average = WeightAverage(share, self._trainer.snapshot()) if share else None

    def _broadcast(self) -> None:
        self._weights.publish(self.snapshot())
        self._next_broadcast = self._trainer.updates + self._broadcast_period

    def _check_sound(self) -> None:
        """No weights leave before every update is known to have been finite."""
        if self._has_failed:
            raise RuntimeError("an update failed, so the learner's state is not fit to keep")
        with self._noting_failure():
            self._results.flush(self.metrics)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._has_failed = True
            raise
