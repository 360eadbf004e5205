"""The learner: takes batches, updates, returns priorities and broadcasts weights."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.activity import Activity
from ..core.config import Config
from ..core.errors import NotFiniteError
from ..core.metrics import Tally
from ..core.protocols import BatchSource, WeightSink
from ..core.types import Array, Sample, Snapshot, State
from .algorithm import Algorithm
from .device import Download, Transitions, to_device
from .optimizer import learning_rate


class _Lesson(NamedTuple):
    ids: Array
    progress: float
    batches: list[Any]


class _Results(NamedTuple):
    ids: Array
    download: Download


class Learner:
    """With `look_ahead`, a second thread prepares the next sample while this one is learnt.

    That shares two cores out far better than splitting each small operation between them.
    With `read_late`, a sample's results are read once the next is queued, so a GPU never runs dry.
    """

    def __init__(
        self,
        config: Config,
        algorithm: Algorithm,
        device: torch.device,
        source: BatchSource,
        weights: WeightSink,
        look_ahead: bool = False,
        read_late: bool = False,
    ) -> None:
        self._config, self._algorithm, self._device = config.learner, algorithm, device
        self._broadcast_period = 1.0
        if config.family.uses_replay:
            self._broadcast_period = config.updates_in(config.learner.broadcast_period_steps)
        self._source, self._weights = source, weights
        self._helper = ThreadPoolExecutor(1, "prepare") if look_ahead else None
        self._upcoming: Future[_Lesson] | None = None
        self._read_late = read_late
        self._unread: _Results | None = None
        self._samples = 0
        self._unfit = False
        self.tally = Tally()
        self._broadcast()

    def step(self) -> bool:
        """Take what is ready, and learn. False if there is nothing to do."""
        with self.tally.busy("learner"), Activity("an update"):
            lesson = self._upcoming.result() if self._upcoming else None
            self._upcoming = None
        in_hand = lesson is not None or self._unread is not None
        sample = self._source.take(patient=lesson is None)
        with self.tally.busy("learner"), Activity("an update"):
            if sample is not None:
                transitions = to_device(sample, self._device)
                if self._algorithm.updates == 0 and lesson is None:
                    self._algorithm.calibrate(transitions)
                self._algorithm.refresh(transitions)
                if self._helper:
                    self._upcoming = self._helper.submit(self._prepare, sample, transitions)
                else:
                    lesson = self._prepare(sample, transitions)
            if lesson is not None:
                self._learn(lesson)
            else:
                self._read_results()
        return in_hand or sample is not None

    def finish(self) -> None:
        """Learn what was drawn before the source halted."""
        self._check_fit()
        while self.step() or not self._source.halted:
            pass

    def counts(self) -> tuple[int, int]:
        """Updates made, and samples learnt from."""
        return self._algorithm.updates, self._samples

    def snapshot(self) -> Snapshot:
        self._check_fit()
        return self._algorithm.snapshot()

    def device_name(self) -> str:
        return str(self._device)

    def state(self) -> State:
        self._check_fit()
        return {"samples": self._samples, "algorithm": self._algorithm.state()}

    def restore(self, state: State) -> None:
        """Before the first step."""
        self._samples = state["samples"]
        self._algorithm.restore(state["algorithm"])
        self._broadcast()

    def close(self) -> None:
        if self._helper:
            self._helper.shutdown()
        self._algorithm.close()

    def _prepare(self, sample: Sample, transitions: Transitions) -> _Lesson:
        batches = self._algorithm.prepare(transitions)
        return _Lesson(sample.ids.copy(), sample.progress, batches)  # a view would pin the sample

    def _learn(self, lesson: _Lesson) -> None:
        self._unfit, updates = True, []
        for batch in lesson.batches:
            rate = learning_rate(self._config, self._algorithm.updates, lesson.progress)
            updates.append(self._algorithm.update(batch, rate))
        self.tally.add("learner/learning_rate", rate)
        self._samples += len(lesson.ids)
        results = {
            name: torch.stack([u.figures[name] for u in updates]) for name in updates[0].figures
        }
        if priorities := [u.priorities for u in updates if u.priorities is not None]:
            results["priorities"] = torch.cat(priorities)
        download = Download(results, self._device)
        self._unfit = False
        self._read_results()
        self._unread = _Results(lesson.ids, download)
        if not self._read_late:
            self._read_results()
        if self._algorithm.updates >= self._next_broadcast:
            self._broadcast()

    def _read_results(self) -> None:
        if self._unread is None:
            return
        (ids, download), self._unread = self._unread, None
        figures = download.arrays()
        priorities = figures.pop("priorities", None)
        for name, values in figures.items():
            if not np.isfinite(total := values.sum()):
                self._unfit = True
                raise NotFiniteError(f"the learner's {name} is NaN or infinite")
            self.tally.add(f"learner/{name}", total, len(values))
        if priorities is not None:
            self._source.update_priorities(ids, priorities)

    def _check_fit(self) -> None:
        """No weights leave before the results of every update have been read."""
        if self._unfit:
            raise RuntimeError("an update failed, so the learner's state is not fit to keep")
        self._read_results()

    def _broadcast(self) -> None:
        self._weights.publish(self.snapshot())
        self._next_broadcast = self._algorithm.updates + self._broadcast_period
