"""The backend whose parts take turns on one thread, in a fixed order, so that a seed repeats."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, Generic, TypeVar

from ..actors.evaluator import Evaluator
from ..actors.rollout import Rollout
from ..core.metrics import Metrics
from ..core.scores import EvaluationRequest
from ..core.storage.checkpoints import Checkpoint
from ..core.types import Snapshot, State
from ..learner.loop import Learner
from ..replay.store import Store
from .coordinator import RecoveryHooks
from .hardware import reuse_freed_memory
from .parts import Part, WeightBoard, build_evaluator, build_learner, build_rollout, fill_store
from .planning import Plan

P = TypeVar("P", bound=Part[Any] | Store)
T = TypeVar("T")

_EVALUATION_SLICE_SECONDS = 0.25


class InlineHandle(Generic[P]):
    """Reaches a part on this thread."""

    def __init__(self, part: P) -> None:
        self.part = part

    def call(self, function: Callable[[P], T]) -> T:
        return function(self.part)

    def poll(self) -> tuple[Metrics, Any]:
        return self.part.metrics.drain(), self.part.report()


class InlineEvaluator(InlineHandle[Evaluator]):
    """Reaches an evaluator on this thread, and plays its requests a slice at a time."""

    is_playing = False

    def start(self, request: EvaluationRequest) -> None:
        self.part.start(request)
        self.is_playing = True

    def advance(self) -> None:
        deadline = time.monotonic() + _EVALUATION_SLICE_SECONDS
        while self.is_playing and time.monotonic() < deadline:
            self.is_playing = self.part.step()


class InlineBackend:
    """Never restarts a part: an error goes straight to the user, or to their debugger."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, self._own, self._board = plan, cleanup.enter_context, WeightBoard()
        self._turns, self.rollout_count = deque[Rollout](), plan.config.actor_count
        reuse_freed_memory()

    def start_store(
        self, checkpoint: Checkpoint | None, recovery: RecoveryHooks
    ) -> InlineHandle[Store]:
        self._store = self.plan.agent.store().build(self.plan.budget)
        fill_store((handle := InlineHandle(self._store)).call, checkpoint)
        self._is_training = True
        return handle

    def start_learner(self, state: State | None) -> InlineHandle[Learner]:
        self._learner = build_learner(self.plan, self._store, self._board, state)
        self._own(closing(self._learner))
        self._store.follow(self.published().version)
        return InlineHandle(self._learner)

    def start_rollout(self, index: int, state: State | None) -> InlineHandle[Rollout]:
        threads = self.plan.learner_threads  # the learner rests while the emulator runs
        rollout = build_rollout(self.plan, index, self._store, self._board, state, threads)
        self._turns.append(self._own(closing(rollout)))
        return InlineHandle(rollout)

    def start_evaluator(self) -> InlineEvaluator:
        self._evaluator = InlineEvaluator(self._own(closing(build_evaluator(self.plan))))
        return self._evaluator

    def advance(self) -> None:
        if self._evaluator.is_playing:  # training pauses, so the clock has no say in what is learnt
            self._evaluator.advance()
        elif self._is_training and not self._learner.step():
            self._turns[0].step()
            self._turns.rotate(-1)

    def published(self) -> Snapshot:
        return self._board.newest()

    def halt(self) -> None:
        self._is_training = self._evaluator.is_playing = False
        self._store.halt()
