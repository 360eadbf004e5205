"""Starts a run's parts, gathers what they report, captures them and stops them, on any backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ..actors.rollout import Rollout
from ..core.metrics import Metrics
from ..core.scores import EvaluationRequest, Score
from ..core.storage.checkpoints import Checkpoint
from ..core.types import EnvCall, Segment, Snapshot, State, StoreState, StoreStatus
from ..learner.loop import Learner, LearnerCounts
from ..replay.store import Store
from .planning import Plan
from .warm_start import initial_state

P = TypeVar("P", covariant=True)
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Handle(Protocol[P, R]):
    """Reaches one part, wherever it runs."""

    def call(self, function: Callable[[P], T]) -> T:
        """Apply a function to the part between two of its steps, and wait for the result."""

    def poll(self) -> tuple[Metrics, R | None]:
        """Give the metrics that it has gathered since the last poll, and any new report."""


class EvaluatorHandle(Protocol):
    """Reaches the evaluator, which works only while it has a request."""

    def start(self, request: EvaluationRequest) -> None:
        """Have it play a request, in place of any that it is playing."""

    def poll(self) -> tuple[Metrics, Score | None]: ...


@dataclass(frozen=True)
class RecoveryHooks:
    """Holds what a backend needs from the run to bring a part back."""

    last_checkpoint: Callable[[], Checkpoint | None] = lambda: None
    say: Callable[[str], None] = print
    record_restart: Callable[[str, Exception], None] = lambda notice, _: print(notice)


class Backend(Protocol):
    """Decides where the parts run. A fault that it cannot mend is raised by any call that waits."""

    plan: Plan

    @property
    def rollout_count(self) -> int:
        """Say how many rollouts should have been started by now. It never falls."""

    def start_store(
        self, checkpoint: Checkpoint | None, recovery: RecoveryHooks
    ) -> Handle[Store, StoreStatus]: ...

    def start_learner(self, state: State | None) -> Handle[Learner, LearnerCounts]: ...

    def start_rollout(self, index: int, state: State | None) -> Handle[Rollout, State]: ...

    def start_evaluator(self) -> EvaluatorHandle: ...

    def advance(self) -> None:
        """Let the parts work for a moment."""

    def published(self) -> Snapshot:
        """Give the learner's newest broadcast."""

    def halt(self) -> None:
        """Halt the store. From here on, only the evaluator advances."""


@dataclass(frozen=True)
class Report:
    """Says how a run stands, and what its parts have gathered since the last report."""

    status: StoreStatus
    counts: LearnerCounts
    metrics: Metrics
    score: Score | None = None
    """The answer to the last evaluation request, in the one report after it ends."""


@dataclass(frozen=True)
class Capture:
    """Holds the parts' share of a checkpoint."""

    learner: State
    rollouts: dict[str, State]
    """Each rollout's state, by its number."""
    store: StoreState


class Coordinator:
    """Drives the parts of one run through a backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.plan, self.published = backend, backend.plan, backend.published
        self._status, self._counts = StoreStatus(), LearnerCounts()
        self._final_state: State | None = None  # the learner's, once training has stopped

    def start(
        self, checkpoint: Checkpoint | None = None, recovery: RecoveryHooks | None = None
    ) -> None:
        backend, saved = self._backend, checkpoint.state if checkpoint else {}
        self._rollout_states: dict[str, State] = dict(saved.get("rollouts", {}))
        self.plan.env_calls[:] = [EnvCall(*call) for call in saved.get("env_calls", ())]
        states = self._rollout_states.values()
        self._calls_survived = max((state.get("calls_survived", 0) for state in states), default=0)
        self._store = backend.start_store(checkpoint, recovery or RecoveryHooks())
        self._learner = backend.start_learner(
            saved.get("learner") or initial_state(self.plan.config)
        )
        self._rollouts: list[Handle[Rollout, State]] = []
        self._start_rollouts()
        self._evaluator = backend.start_evaluator()
        self._counts = self._learner.call(Learner.report)  # which also waits until it is built

    def advance(self) -> Report:
        self._backend.advance()
        self._start_rollouts()
        metrics = Metrics()

        def poll(handle: Callable[[], tuple[Metrics, T]]) -> T:
            gathered, report = handle()
            metrics.merge(gathered)
            return report

        status, counts = poll(self._store.poll), poll(self._learner.poll)
        if self._final_state is None:  # after that, a report may be older than what is known
            self._status, self._counts = status or self._status, counts or self._counts
        for index, rollout in enumerate(self._rollouts):
            if state := poll(rollout.poll):
                self._rollout_states[str(index)] = state
                self._calls_survived = max(self._calls_survived, state["calls_survived"])
        return Report(self._status, self._counts, metrics, poll(self._evaluator.poll))

    def evaluate(self, request: EvaluationRequest) -> None:
        self._evaluator.start(request)

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        """Give some of the replay's rows that are not saved yet."""
        return self._store.call(lambda store: store.full_segments(saved_rows))

    def capture(self, saved_rows: Mapping[str, int]) -> Capture:
        learner = self._final_state or self._learner.call(Learner.state)
        store = self._store.call(lambda store: store.capture(saved_rows))
        return Capture(learner, self._rollout_states.copy(), store)

    def drop_untried_calls(self) -> None:
        """Forget the calls that no rollout has played after, or a resume might fail on them too."""
        del self.plan.env_calls[self._calls_survived :]

    def stop_training(self) -> Snapshot:
        """Have the learner finish what it has drawn, and give its final weights."""
        self._backend.halt()
        self._final_state, self._counts, snapshot = self._learner.call(_finish)
        self._status = self._store.call(Store.report)
        return snapshot

    def _start_rollouts(self) -> None:
        for index in range(len(self._rollouts), self._backend.rollout_count):
            state = self._rollout_states.get(str(index))
            self._rollouts.append(self._backend.start_rollout(index, state))


def _finish(learner: Learner) -> tuple[State, LearnerCounts, Snapshot]:
    learner.finish()
    return learner.state(), learner.report(), learner.snapshot()
