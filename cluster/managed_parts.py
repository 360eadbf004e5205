"""The managed actors of a run, and what each replacement starts from."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import cloudpickle
import ray
from ray import ObjectRef
from ray.actor import ActorProxy
from ray.exceptions import GetTimeoutError

from ..core.errors import StalledError
from ..core.metrics import Metrics
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import fresh_rng_state
from ..core.storage.checkpoints import Checkpoint
from ..core.types import State, StoreStatus
from ..learner.loop import Learner
from ..replay.store import Store
from ..training.parts import Part, build_evaluator, build_learner, build_rollout, fill_store
from .clients import LearnerClient, ReplayClient, RolloutClient
from .managed_actor import ActorContext, ManagedActor
from .part_actors import EvaluatorActor, LearnerActor, PartActor, RolloutActor
from .relocation import Placement
from .replay_actor import Broadcast, Caller, Heartbeat, ReplayActor, ReplayReport

T = TypeVar("T")

_SLICE_SECONDS = 0.5
_LEARNER_COPY_SECONDS = 10.0
# Ray lowers its workers' priority. The learner and the evaluator keep theirs, as they set the pace.
_FULL_PRIORITY = {"runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}}}


class ManagedReplay(ManagedActor[ReplayActor]):
    """Fills a new replay actor from the last checkpoint."""

    def __init__(
        self,
        context: ActorContext,
        options: dict[str, Any],
        start: Checkpoint | None,
        watch_node: Callable[[], None],
    ) -> None:
        super().__init__("the replay", context, options)
        self._first_checkpoint, self._watch_node = start, watch_node
        self._is_halted = False
        self.status = StoreStatus()
        self.broadcast: Broadcast | None = None
        self.heartbeats: dict[Caller, Heartbeat] | None = None
        """Those of the last report, until they are taken."""

    def ask_for_report(self) -> None:
        if self.actor and self.is_built and not self.pending:
            elapsed = self._context.plan.budget.elapsed_seconds
            self._expect(self.actor.report.remote(elapsed), self._read)

    def record_actor_count(self, count: int) -> None:
        self._metrics.add("actors/count", count)

    def halt(self) -> None:
        self._is_halted = True
        self.call(Store.halt)

    def _start(self) -> None:
        self.broadcast = None
        self._spawn(ReplayActor)

    def _send_call(self, function: Callable[[Store], Any]) -> "ObjectRef[Any] | None":
        return self.actor.call.remote(function) if self.actor and self.is_built else None

    def _keep_busy(self, actor: ActorProxy[ReplayActor]) -> None:
        """Loading holds up the supervisor, but no part can work until it is done."""
        if self.is_built:
            return

        def call(function: Callable[[Store], Any]) -> Any:
            return self._wait(actor.call.remote(function))[0]

        plan, recovery, before = self._context.plan, self._context.recovery, self.status
        is_replacement = self.caller.generation > 0
        checkpoint = recovery.last_checkpoint() if is_replacement else self._first_checkpoint
        self._wait(actor.build.remote(plan.agent.store(), plan.budget, plan.budget.elapsed_seconds))
        fill_store(call, checkpoint)
        if before.env_steps:  # the learner has had those steps, so the run does not go back
            call(lambda store: store.count_from(before.env_steps, before.samples))
        if self._is_halted:
            call(Store.halt)
        self.status = self._report = call(Store.report)
        self.is_built, self._heard_at = True, time.monotonic()
        if is_replacement:
            origin = f"the checkpoint {checkpoint.path}" if checkpoint else "no checkpoint"
            back = f"The replay is back with {self.status.size:,} transitions, from {origin}."
            recovery.say("\n".join([*(checkpoint.notices if checkpoint else ()), back]))

    def _wait(self, answer: "ObjectRef[Any]") -> Any:
        for _ in range(math.ceil(self._stall_limit)):
            with suppress(GetTimeoutError):
                return ray.get(answer, timeout=1)
            self._watch_node()
        raise StalledError("it froze while it was being loaded")

    def _read(self, report: ReplayReport) -> None:
        self.status = self._report = report.status
        self.broadcast, self.heartbeats = report.broadcast, report.heartbeats
        self._gather(report.metrics)
        self.hear(Heartbeat())
        self._restarts.worked(self._seconds_at_work(), report.status.env_steps)


class ManagedPart(ManagedActor[PartActor]):
    """Keeps a part's actor connected to the replay, and supplied with slices of work."""

    slices_queued = 3  # so that a part starts its next slice without waiting for the supervisor

    def __init__(
        self, name: str, context: ActorContext, replay: ManagedReplay, options: dict[str, Any]
    ) -> None:
        super().__init__(name, context, options)
        self._replay, self.is_working = replay, True

    def _spawn_part(
        self, actor_class: type[PartActor], client: ReplayClient, build: Callable[[Any], Part[Any]]
    ) -> None:
        def built(_: None) -> None:
            self.is_built, self._heard_at = True, time.monotonic()

        if self._replay.actor is not None:
            actor = self._spawn(actor_class, client, self._context.environment)
            self._slices, self._connected_to = 0, self._replay.caller
            self._expect(actor.connect.remote(self._replay.actor))
            self._expect(actor.build.remote(cloudpickle.dumps(build)), built)

    def _send_call(self, function: Callable[[Any], Any]) -> "ObjectRef[Any] | None":
        return self.actor.call.remote(function) if self.actor and self._replay.is_built else None

    def _keep_busy(self, actor: ActorProxy[PartActor]) -> None:
        if self._replay.actor is not None and self._connected_to != self._replay.caller:
            self._connected_to = self._replay.caller
            self._expect(actor.connect.remote(self._replay.actor))
        while self.is_working and self._replay.is_built and self._slices < self.slices_queued:
            self._slices += 1
            self._expect(actor.work.remote(_SLICE_SECONDS), self._worked)

    def _worked(self, result: tuple[Metrics, Any]) -> None:
        self._slices -= 1
        self._gather(result[0])
        self._read(result[1], self._seconds_at_work())

    def _read(self, report: Any, seconds_at_work: float) -> None:
        self._report = report
        self._restarts.worked(seconds_at_work, self._replay.status.env_steps)


class ManagedRollout(ManagedPart):
    """Moves a rollout actor from node to node, and gives each replacement new seeds."""

    def __init__(
        self, index: int, context: ActorContext, replay: ManagedReplay, state: State | None
    ) -> None:
        super().__init__(f"rollout actor {index}", context, replay, {})
        self._index, self._first_state = index, state
        self.placement: Placement | None = None
        self._told_rank: tuple[Caller, int, int] | None = None

    def set_rank(self, rank: int, actors: int) -> None:
        """Tell its actor its place among those at work, if that is news to it."""
        if self.actor and self._told_rank != (told := (self.caller, rank, actors)):
            self._told_rank = told
            self._expect(self.actor.call.remote(lambda rollout: rollout.set_rank(rank, actors)))

    def move_to(self, placement: Placement | None) -> None:
        """Without a placement there is no actor. A move is no fault, so it is not counted."""
        if placement == self.placement:
            return
        self.placement, self.busy_seconds = placement, 0.0
        if self.actor is not None:
            if self.is_built:
                self.actor.close.remote()  # then it ends, as nothing refers to it any more
            else:
                ray.kill(cast(Any, self.actor))
            self._forget_actor()
        if self._index < self._context.plan.config.actor_count:  # the autoscaler tells of others
            where = placement and f"moves to {placement.kind}, on {placement.node_id[:8]}"
            name = self.caller.name.capitalize()
            self._context.recovery.say(f"{name} {where or 'waits for a worker'}.")

    def _keep_busy(self, actor: ActorProxy[PartActor]) -> None:
        if new := self._context.plan.env_calls[self._told_calls :]:
            self._told_calls += len(new)
            self._expect(actor.call.remote(lambda rollout: rollout.env_calls.extend(new)))
        super()._keep_busy(actor)

    def _start(self) -> None:
        if self.placement:
            self._told_calls = len(self._context.plan.env_calls)  # they travel with the plan
            # The same seeds might lead a replacement to the same fault.
            state = {"rng": fresh_rng_state()} if self.caller.generation else self._first_state
            plan, index, self._options = self._context.plan, self._index, self.placement.options
            client = RolloutClient(self.caller, compress=self.placement.is_remote)
            build = partial(build_rollout, plan, index, state=state, own_pace=True)
            self._spawn_part(RolloutActor, client, lambda own: build(sink=own, weights=own))


class ManagedLearner(ManagedPart):
    """Keeps a recent copy of the learner's state, for a replacement to start from."""

    def __init__(
        self,
        context: ActorContext,
        replay: ManagedReplay,
        options: dict[str, Any],
        state: State | None,
    ) -> None:
        super().__init__("the learner", context, replay, options | _FULL_PRIORITY)
        self._state = state

    def call(self, function: Callable[[Any], T]) -> T:
        """A checkpoint's copy is kept too, so that a replacement is never behind the disk."""
        answer = super().call(function)
        if function == Learner.state:
            self._state = cast(State, answer)
        return answer

    def _start(self) -> None:
        plan, state, self._copied_at = self._context.plan, self._state, time.monotonic()
        client = LearnerClient(self.caller)
        self._spawn_part(LearnerActor, client, lambda c: build_learner(plan, c, c, state))
        if self.actor and self.caller.generation:
            updates = state["trainer"]["updates"] if state and "init" not in state else 0
            self._context.recovery.say(f"The learner carries on from update {updates:,}.")

    def _keep_busy(self, actor: ActorProxy[PartActor]) -> None:
        super()._keep_busy(actor)
        is_stale = time.monotonic() - self._copied_at >= _LEARNER_COPY_SECONDS
        if is_stale and self.is_built and self.is_working:
            self._copied_at = math.inf  # until this copy comes
            self._expect(actor.call.remote(Learner.state), self._keep)

    def _keep(self, answer: tuple[State] | None) -> None:
        self._state, self._copied_at = answer[0] if answer else self._state, time.monotonic()


class ManagedEvaluator(ManagedPart):
    """Remembers the request in progress, for a replacement to play again."""

    slices_queued = 2  # with one, it would idle between two of the supervisor's ticks

    def __init__(
        self, context: ActorContext, replay: ManagedReplay, options: dict[str, Any]
    ) -> None:
        super().__init__("the evaluator", context, replay, options | _FULL_PRIORITY)
        self._request: EvaluationRequest | None = None
        self._begun: EvaluationRequest | None = None

    def start(self, request: EvaluationRequest) -> None:
        def begun(_: object) -> None:
            self._begun = request

        self._request, self._report = request, None
        if self.actor is not None:
            self._expect(self.actor.call.remote(lambda evaluator: evaluator.start(request)), begun)

    def _start(self) -> None:
        plan = self._context.plan
        build = partial(build_evaluator, plan, own_pace=True)
        self._spawn_part(EvaluatorActor, ReplayClient(self.caller), lambda _: build())
        if self._request:
            self.start(self._request)

    def _read(self, report: Score | None, seconds_at_work: float) -> None:
        if report is not None and self._begun is self._request:
            self._request, self._report = None, report
            self._restarts.forgive()
        if self._request is None:  # within a request, only its end shows that the fault has gone
            self._restarts.worked(seconds_at_work, self._replay.status.env_steps)
