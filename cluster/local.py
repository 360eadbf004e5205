"""All the parts in one process, taking turns in a fixed order."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from ..core.loading import Request
from ..core.metrics import Tally
from ..core.scores import Score, Trial
from ..core.types import EnvSpec, ReplayStatus, Snapshot
from ..learner.device import choose_device
from ..replay.factory import make_store
from . import parts
from .allocator import reuse_freed_memory
from .hardware import available_memory, usable_cores
from .planning import Hardware, Plan, make_plan
from .wiring import Report

_EVALUATION_SLICE_SECONDS = 0.25


def local_plan(request: Request, spec: EnvSpec, started: float) -> Plan:
    gpu = choose_device(request.config.learner.device).type == "cuda"
    hardware = Hardware(usable_cores(), usable_cores(), available_memory(), gpu)
    return make_plan(request, spec, started, hardware, on_ray=False)


@contextmanager
def local_wiring(request: Request, spec: EnvSpec, started: float) -> Iterator["LocalWiring"]:
    with ExitStack() as cleanup:
        yield LocalWiring(local_plan(request, spec, started), cleanup)


class WeightBoard:
    """A `WeightSink` and a `WeightSource`."""

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def newest(self) -> Snapshot:
        return self._snapshot


class LocalWiring:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self._cleanup = plan, cleanup
        self._board = WeightBoard()
        self._training, self._evaluating = True, False
        self._turn = 0

    def start(self) -> str:
        plan, own = self.plan, self._cleanup.enter_context
        reuse_freed_memory()
        self._replay = make_store(plan.config, plan.spec, plan.budget)
        self._learner = own(closing(parts.build_learner(plan, self._replay, self._board)))
        threads = plan.learner_threads  # the learner rests while the emulator runs
        self._rollouts = [
            own(closing(parts.build_rollout(plan, i, self._replay, self._board, threads)))
            for i in range(plan.config.actor_count)
        ]
        self._evaluator = own(closing(parts.build_evaluator(plan)))
        self._tallies = [self._replay.tally, self._learner.tally, self._evaluator.tally]
        self._tallies += [rollout.tally for rollout in self._rollouts]
        return self._learner.device_name()

    def advance(self) -> Report:
        score = None
        if self._evaluating:  # training pauses, so the clock has no say in what is learnt
            score = self._evaluate_a_while()
        elif self._training:
            self._train_a_moment()
        tally = Tally()
        for gathered in self._tallies:
            tally.merge(gathered.drain())
        return Report(self._status(), tally, score)

    def published(self) -> Snapshot:
        return self._board.newest()

    def evaluate(self, trial: Trial) -> None:
        self._evaluator.start(trial)
        self._evaluating = True

    def stop_training(self) -> Snapshot:
        self._training = False
        return self._final_weights()

    def _final_weights(self) -> Snapshot:
        return self._learner.snapshot()

    def _train_a_moment(self) -> None:
        if not self._learner.step():
            self._rollouts[self._turn % len(self._rollouts)].step()
            self._turn += 1

    def _status(self) -> ReplayStatus:
        return self._replay.status()

    def _evaluate_a_while(self) -> Score | None:
        deadline = time.monotonic() + _EVALUATION_SLICE_SECONDS
        while self._evaluating and time.monotonic() < deadline:
            self._evaluating = self._evaluator.step()
        return self._evaluator.score()
