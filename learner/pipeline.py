"""Brings batches to the learner and takes results away, so that an update waits for neither."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ..core.errors import NotFiniteError
from ..core.metrics import Metrics
from ..core.protocols import BatchSource
from ..core.types import Array, Arrays, Sample, Transitions
from ..core.watchdog import Watchdog
from ..models.cuda_graphs import side_stream
from ..models.encoders import Tensors
from .trainer import Batch, Trainer, Update

Priorities = list[tuple[Array, Array]]
"""Ids, and their new priorities."""

_copying_stream = cache(side_stream)


class Prefetcher(ABC):
    """Keeps one request for batches in flight. New priorities go with the next request."""

    def start_afresh(self) -> None:
        self._fetch: Any = None
        self._priorities: Priorities = []
        self.halted = False

    def sample(self, wait: bool = True) -> Sample | None:
        self._fetch, self.halted = self._fetch or self._request(), False
        try:
            sample = self._answer_to(self._fetch, wait)
        except TimeoutError:
            return None
        self.halted = sample is None and not self._priorities
        self._fetch = None if self.halted else self._request()
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        self._priorities.append((ids, priorities))
        self.halted = False

    @abstractmethod
    def _ask(self, priorities: Priorities) -> Any:
        """Send a request, and do not wait."""

    @abstractmethod
    def _answer_to(self, request: Any, wait: bool) -> Sample | None:
        """Give None once the store has halted. Raise `TimeoutError` if there is no answer yet."""

    def _request(self) -> Any:
        priorities, self._priorities = self._priorities, []
        return self._ask(priorities)


class PreparedBatches(NamedTuple):
    """Holds one sample as the inputs of its updates."""

    batches: list[Any]
    size: int
    progress: float
    ids: Array | None


class BatchPipeline:
    """Samples, uploads and prepares batches.

    With `look_ahead`, a second thread prepares the next sample while this one is learnt. That
    shares two cores out far better than splitting each small operation between them.
    """

    def __init__(
        self,
        source: BatchSource,
        trainer: Trainer,
        device: torch.device,
        look_ahead: bool,
        calibrates: bool,
    ) -> None:
        """Unless it `calibrates`, the trainer keeps the scales that it was given."""
        self._calibrates = calibrates
        self._source, self._trainer, self._device = source, trainer, device
        self._thread = ThreadPoolExecutor(1, "prepare") if look_ahead else None
        self.upcoming: Future[PreparedBatches] | None = None

    def next(self, metrics: Metrics) -> PreparedBatches | None:
        """Give what is ready to learn from, if anything is."""
        with metrics.busy("learner"), Watchdog("an update"):
            ready = self.upcoming.result() if self.upcoming else None
            self.upcoming = None
        if (sample := self._source.sample(wait=ready is None)) is None:
            return ready
        with metrics.busy("learner"), Watchdog("an update"):
            uploaded = to_device(sample.transitions, self._device)
            if self._calibrates and self._trainer.updates == 0 and ready is None:
                self._trainer.calibrate(uploaded)
            self._trainer.refresh(uploaded)
            if not self._thread:
                return self._prepare(sample, uploaded)
            self.upcoming = self._thread.submit(self._prepare, sample, uploaded)
        return ready

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()

    def _prepare(self, sample: Sample, uploaded: Batch) -> PreparedBatches:
        ids = None if sample.ids is None else sample.ids.copy()  # a view would pin the sample
        return PreparedBatches(self._trainer.prepare(uploaded), len(uploaded), sample.progress, ids)


class ResultPipeline:
    """Downloads the results of updates, checks them, and returns their priorities.

    With `read_late`, a sample's results are read once the next is queued, so a GPU never idles.
    """

    def __init__(self, source: BatchSource, device: torch.device, read_late: bool) -> None:
        self._source, self._device, self._read_late = source, device, read_late
        self._unread: tuple[Array | None, Download] | None = None

    def put(self, ids: Array | None, updates: list[Update], metrics: Metrics) -> None:
        names = updates[0].metrics
        results = {name: torch.stack([u.metrics[name] for u in updates]) for name in names}
        if priorities := [u.priorities for u in updates if u.priorities is not None]:
            results["priorities"] = torch.cat(priorities)
        download = Download(results, self._device)
        self.flush(metrics)
        self._unread = ids, download
        if not self._read_late:
            self.flush(metrics)

    def flush(self, metrics: Metrics) -> bool:
        """Read any results that are still unread, and say whether there were some."""
        if self._unread is None:
            return False
        (ids, download), self._unread = self._unread, None
        results = download.arrays()
        priorities = results.pop("priorities", None)
        for name, values in results.items():
            if not np.isfinite(total := values.sum()):
                raise NotFiniteError(f"the learner's {name} is NaN or infinite")
            metrics.add(f"learner/{name}", total, len(values))
        if ids is not None and priorities is not None:
            self._source.update_priorities(ids, priorities)
        return True


def to_device(transitions: Transitions[Array], device: torch.device) -> Batch:
    """Images travel as bytes. On the CPU nothing is copied."""
    # DLPack is used because from_numpy warns of the read-only arrays that Ray delivers.
    tensors = transitions.map(from_dlpack)
    return tensors if device.type == "cpu" else tensors.map(partial(_upload, device=device))


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy beside the updates that are already queued, and ahead of those that come next."""
    computing, copying = torch.cuda.current_stream(), _copying_stream()
    with torch.cuda.stream(copying):
        uploaded = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    uploaded.record_stream(computing)
    return uploaded


class Download:
    """Copies tensors to the host without making it wait."""

    def __init__(self, tensors: Tensors, device: torch.device) -> None:
        self._copies = {name: x.to("cpu", non_blocking=True) for name, x in tensors.items()}
        self._arrival = torch.cuda.Event(blocking=True) if device.type == "cuda" else None
        if self._arrival:
            self._arrival.record()

    def arrays(self) -> Arrays:
        """Waits for these alone, and not for any work that was queued since."""
        if self._arrival:
            self._arrival.synchronize()
        return {name: copy.numpy().copy() for name, copy in self._copies.items()}
