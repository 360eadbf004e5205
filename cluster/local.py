"""All the parts in one process, taking turns in a fixed order."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import torch

from ..core.checkpoints import Checkpoint
from ..core.loading import Request
from ..core.metrics import Tally
from ..core.scores import Score, Trial
from ..core.types import EnvSpec, ReplayStatus, Segment, Snapshot
from ..learner.device import gpu_fault, learner_device
from . import parts
from .allocator import reuse_freed_memory
from .hardware import available_memory, usable_cores
from .planning import Hardware, Plan, insists_on_gpu, make_plan
from .threaded import ThreadedWiring
from .wiring import NO_LIFELINE, Capture, Lifeline, Report, Wiring

_EVALUATION_SLICE_SECONDS = 0.25


def local_plan(request: Request, spec: EnvSpec, started: float) -> Plan:
    learner_device(insists_on_gpu(request.config))  # may refuse
    gpu = request.config.learner.device != "cpu" and gpu_fault() is None
    hardware = Hardware(usable_cores(), usable_cores(), available_memory(), gpu)
    if request.config.learner.device != "cpu" and torch.cuda.device_count():
        hardware = replace(hardware, gpu_fault=gpu_fault())
    return make_plan(request, spec, started, hardware, on_ray=False)


@contextmanager
def local_wiring(request: Request, spec: EnvSpec, started: float) -> Iterator[Wiring]:
    with ExitStack() as cleanup:
        plan = local_plan(request, spec, started)
        yield (ThreadedWiring if plan.threaded else LocalWiring)(plan, cleanup)


class LocalWiring:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self._cleanup = plan, cleanup
        self._board = parts.WeightBoard()
        self._training, self._evaluating = True, False
        self._turn = 0

    def start(self, checkpoint: Checkpoint | None = None, lifeline: Lifeline = NO_LIFELINE) -> str:
        """No part is ever restarted here: an error goes straight to the user, or their debugger."""
        plan, own = self.plan, self._cleanup.enter_context
        saved = checkpoint.state if checkpoint else {}
        self._saved_rollouts = saved.get("rollouts", {})
        reuse_freed_memory()
        self._replay = parts.build_store(plan, checkpoint)
        ends = (self._replay, self._board)
        self._learner = own(closing(parts.build_learner(plan, *ends, saved.get("learner"))))
        self._replay.follow(self._board.newest().version)
        threads = plan.learner_threads  # the learner rests while the emulator runs
        states = (self._saved_rollouts.get(str(i)) for i in range(plan.config.actor_count))
        self._rollouts = [
            own(closing(parts.build_rollout(plan, index, *ends, state, threads)))
            for index, state in enumerate(states)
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
        return Report(self._status(), *self._counts(), tally, score)

    def published(self) -> Snapshot:
        return self._board.newest()

    def evaluate(self, trial: Trial) -> None:
        self._evaluator.start(trial)
        self._evaluating = True

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        return self._replay.full_segments(saved_rows)

    def capture(self, saved_rows: Mapping[str, int]) -> Capture:
        rollouts = {str(i): rollout.state() for i, rollout in enumerate(self._rollouts)}
        store = self._replay.capture(saved_rows)
        return Capture(self._learner.state(), self._saved_rollouts | rollouts, store)

    def stop_training(self) -> Snapshot:
        self._training = self._evaluating = False
        return self._final_weights()

    def _final_weights(self) -> Snapshot:
        self._replay.halted = True
        self._learner.finish()
        return self._learner.snapshot()

    def _counts(self) -> tuple[int, int]:
        return self._learner.counts()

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
