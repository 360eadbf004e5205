"""The backend that gives each part a thread, with every network on the learner's device.

The emulator, copies in their own processes and the GPU work outside Python's lock, so they overlap.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import torch

from ..actors.evaluator import Evaluator
from ..actors.rollout import Rollout
from ..core.metrics import Metrics
from ..core.scores import EvaluationRequest
from ..core.storage.checkpoints import Checkpoint
from ..core.types import Sample, Snapshot, State, StoreStatus
from ..learner.device import learner_device
from ..learner.loop import Learner
from ..learner.pipeline import Prefetcher, Priorities
from ..models.cuda_graphs import side_stream
from ..replay.store import FILLING_SECONDS, Store
from .coordinator import RecoveryHooks
from .hardware import reuse_freed_memory, usable_cores
from .parts import Part, WeightBoard, build_evaluator, build_learner, build_rollout, fill_store
from .planning import Plan

P = TypeVar("P", bound=Part[Any])
T = TypeVar("T")

_POLL_SECONDS = 0.05
_WAIT_SECONDS = 0.05  # then a part gives up waiting, so that it can take other calls
_THREADS_PER_CORE = 1.5  # an actor's threads rest while it waits for its actions


class SharedStore(Prefetcher):
    """Lets several threads use a store. The next sample is drawn while the last is learnt."""

    def __init__(self, store: Store) -> None:
        self._store, self._changed = store, threading.Condition()
        self._sampler = ThreadPoolExecutor(1, "sampler")
        self.start_afresh()

    @property
    def progress(self) -> float:
        return self._store.progress

    def call(self, function: Callable[[Store], T]) -> T:
        with self._changed:
            result = function(self._store)
            self._changed.notify_all()
        return result

    def poll(self) -> tuple[Metrics, StoreStatus]:
        return self.call(lambda store: (store.metrics.drain(), store.report()))

    def add(self, experience: Any) -> bool:
        with self._changed:
            self._changed.wait_for(self._store.wants_experience, _WAIT_SECONDS)
            return self.call(lambda store: store.add(experience))

    def close(self) -> None:
        self.call(Store.halt)
        self._sampler.shutdown()

    def _ask(self, priorities: Priorities) -> Future[Sample | None]:
        return self._sampler.submit(self.call, partial(self._sample, priorities))

    def _answer_to(self, request: Future[Sample | None], wait: bool) -> Sample | None:
        return request.result(_WAIT_SECONDS if wait else 0)

    def _sample(self, priorities: Priorities, store: Store) -> Sample | None:
        for ids, values in priorities:
            store.update_priorities(ids, values)
        self._changed.wait_for(lambda: store.halted or store.batches_ready())
        self._changed.wait_for(store.has_full_fetch, FILLING_SECONDS)
        return store.sample()


class SharedWeightBoard(WeightBoard):
    """Lets a rollout's thread wait for the learner's next snapshot."""

    def __init__(self) -> None:
        self._published = threading.Event()

    def publish(self, snapshot: Snapshot) -> None:
        super().publish(snapshot)
        self._published.set()

    def newest(self, wait: bool = False) -> Snapshot:
        if wait:
            self._published.wait(_WAIT_SECONDS)
        self._published.clear()
        return super().newest()


class PartThread(Generic[P]):
    """Steps a part, and takes calls between two steps. Only its own thread touches the part."""

    def __init__(self, build: Callable[[], P], device: torch.device) -> None:
        self._thread = ThreadPoolExecutor(1, "part", _prepare_thread, (device,))
        self._part = self._thread.submit(build)
        self._reports: SimpleQueue[tuple[Metrics, Any]] = SimpleQueue()
        self._is_wanted = self._is_stepping = False
        self.fault: Exception | None = None

    def call(self, function: Callable[[P], T]) -> T:
        def unless_failed() -> T:
            if self.fault:
                raise self.fault
            return function(self._part.result())

        return self._thread.submit(unless_failed).result()

    def poll(self) -> tuple[Metrics, Any]:
        metrics, newest = Metrics(), None
        while not self._reports.empty():
            gathered, report = self._reports.get()
            metrics.merge(gathered)
            newest = report or newest
        return metrics, newest

    def set_working(self, wanted: bool) -> None:
        """Start or stop its steps. A part waits within its step, so an idle one does not spin."""

        def switch() -> None:
            self._is_wanted = wanted
            if not self._is_stepping:
                self._step()

        self._thread.submit(switch)

    def close(self) -> None:
        self.set_working(False)
        if self._part.exception() is None:
            self._thread.submit(self._part.result().close).result()
        self._thread.shutdown()

    def _goes_on(self, had_work: bool) -> bool:
        return True

    def _step(self) -> None:
        self._is_stepping = False
        if not self._is_wanted or self.fault:
            return
        try:
            part = self._part.result()
            self._is_stepping = self._goes_on(part.step())
        except Exception as error:
            self.fault = error
            return
        self._reports.put((part.metrics.drain(), part.report()))
        if self._is_stepping:
            self._thread.submit(self._step)


class EvaluatorThread(PartThread[Evaluator]):
    """Steps the evaluator until it has answered its request."""

    def start(self, request: EvaluationRequest) -> None:
        self.call(lambda evaluator: evaluator.start(request))
        self._reports.put((self.poll()[0], None))  # this drops any answer to the request before
        self.set_working(True)

    def _goes_on(self, had_work: bool) -> bool:
        return had_work


class ThreadedBackend:
    """Never restarts a part: an error on any thread ends the run."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self._own, self._board = plan, cleanup.enter_context, SharedWeightBoard()
        self._device, self.rollout_count = learner_device(plan.gpu), plan.config.actor_count
        self._cores = plan.config.learner.threads or usable_cores()
        self._watched: list[PartThread[Any]] = []
        reuse_freed_memory()

    def start_store(self, checkpoint: Checkpoint | None, recovery: RecoveryHooks) -> SharedStore:
        self._store = SharedStore(self.plan.agent.store().build(self.plan.budget))
        self._own(closing(self._store))
        fill_store(self._store.call, checkpoint)
        return self._store

    def start_learner(self, state: State | None) -> PartThread[Learner]:
        build = partial(build_learner, self.plan, self._store, self._board, state)
        learner = self._watch(PartThread(build, self._device))
        # This waits until it is built, since it must be alone with torch's seed.
        version = learner.call(Learner.report).updates
        self._store.call(lambda store: store.follow(version))
        learner.set_working(True)
        return learner

    def start_rollout(self, index: int, state: State | None) -> PartThread[Rollout]:
        threads = math.ceil(_THREADS_PER_CORE * self._cores / self.plan.config.actor_count)
        connected = partial(build_rollout, self.plan, index, self._store, self._board)
        build = partial(connected, state, threads, self._device, own_pace=True)
        rollout = self._watch(PartThread(build, self._device))
        rollout.set_working(True)
        return rollout

    def start_evaluator(self) -> EvaluatorThread:
        build = partial(build_evaluator, self.plan, self._cores, self._device, own_pace=True)
        self._watch(evaluator := EvaluatorThread(build, self._device))
        return evaluator

    def advance(self) -> None:
        time.sleep(_POLL_SECONDS)
        for thread in self._watched:
            if thread.fault:
                raise thread.fault

    def published(self) -> Snapshot:
        return self._board.newest()

    def halt(self) -> None:
        self._store.call(Store.halt)
        for thread in self._watched:
            thread.set_working(False)
        self._watched = [each for each in self._watched[-1:] if not each.fault]  # the evaluator

    def _watch(self, thread: PartThread[P]) -> PartThread[P]:
        self._watched.append(self._own(closing(thread)))
        return thread


def _prepare_thread(device: torch.device) -> None:
    torch.set_num_threads(1)
    if device.type == "cuda":  # or an actor's few kernels would queue behind the learner's many
        torch.cuda.set_stream(side_stream())
