"""All the parts in one process, each on a thread, with every network on the GPU.

The emulator, NumPy's large copies and the GPU all work outside Python's lock, so they overlap.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue
from typing import Any

from ..actors.evaluation import Evaluator
from ..actors.rollout import Rollout
from ..core.checkpoints import Checkpoint
from ..core.metrics import Tally
from ..core.scores import Trial
from ..core.types import Segment, Snapshot, State
from ..learner.device import learner_device
from ..learner.loop import Learner
from . import parts
from .allocator import reuse_freed_memory
from .hardware import usable_cores
from .planning import Plan
from .shared_store import SharedStore
from .wiring import NO_LIFELINE, Capture, Lifeline, Report
from .worker import P, Worker

_POLL_SECONDS = 0.05
_THREADS_PER_CORE = 1.5  # an actor's threads rest while it waits for its actions


class ThreadedWiring:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self._cleanup = plan, cleanup
        self._device = learner_device(plan.gpu)
        self._board = parts.WeightBoard()
        self._tallies: SimpleQueue[Tally] = SimpleQueue()
        self._watched: list[Worker[Any]] = []

    def start(self, checkpoint: Checkpoint | None = None, lifeline: Lifeline = NO_LIFELINE) -> str:
        """No part is ever restarted here."""
        plan, saved = self.plan, checkpoint.state if checkpoint else {}
        self._saved_rollouts = saved.get("rollouts", {})
        reuse_freed_memory()
        store = parts.build_store(plan, checkpoint)
        self._store = self._cleanup.enter_context(closing(SharedStore(store)))
        ends = (self._store, self._board)
        self._learner = self._hire(partial(parts.build_learner, plan, *ends, saved.get("learner")))
        # First and alone, since it seeds torch for its first weights.
        self._counts = self._learner.call(lambda learner: learner.counts)
        store.follow(self._board.newest().version)

        actors, cores = plan.config.actor_count, plan.config.learner.threads or usable_cores()
        threads = math.ceil(_THREADS_PER_CORE * cores / actors)
        rollout = partial(parts.build_rollout, threads=threads, device=self._device)
        self._rollouts = [
            self._hire(partial(rollout, plan, index, *ends, self._saved_rollouts.get(str(index))))
            for index in range(actors)
        ]
        evaluator = partial(parts.build_evaluator, plan, threads=cores, device=self._device)
        self._evaluator = self._hire(evaluator)
        for worker in self._watched:
            worker.call(lambda _: None)  # raises if it could not be built
        self._learner.work()
        for player in self._rollouts:
            player.work()
        return str(self._device)

    def advance(self) -> Report:
        time.sleep(_POLL_SECONDS)
        for worker in self._watched:
            if worker.fault:
                raise worker.fault
        with self._store.held() as store:
            status, tally = store.status(), store.tally.drain()
        while not self._tallies.empty():
            tally.merge(self._tallies.get())
        return Report(status, *self._counts(), tally, self._evaluator.call(Evaluator.score))

    def published(self) -> Snapshot:
        return self._board.newest()

    def evaluate(self, trial: Trial) -> None:
        self._evaluator.call(lambda evaluator: evaluator.start(trial))
        self._evaluator.work(until_idle=True)

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        with self._store.held() as store:
            return store.full_segments(saved_rows)

    def capture(self, saved_rows: Mapping[str, int]) -> Capture:
        rollouts = {str(i): worker.call(Rollout.state) for i, worker in enumerate(self._rollouts)}
        learner = self._learner.call(self._state_of)
        with self._store.held() as store:
            return Capture(learner, self._saved_rollouts | rollouts, store.capture(saved_rows))

    def stop_training(self) -> Snapshot:
        self._store.halt()
        for worker in self._watched:
            worker.rest()
        self._watched = [] if self._evaluator.fault else [self._evaluator]
        self._learner.call(Learner.finish)
        return self._learner.call(Learner.snapshot)

    def _state_of(self, learner: Learner) -> State:
        if self._learner.fault:  # it came since the last report
            raise self._learner.fault
        return learner.state()

    def _hire(self, build: Callable[[], P]) -> Worker[P]:
        worker = Worker(build, self._device, self._tallies)
        self._watched.append(self._cleanup.enter_context(closing(worker)))
        return worker
