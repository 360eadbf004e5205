"""The backend that gives each part a Ray actor."""

import time
from contextlib import suppress
from typing import Any, Self

import ray
from ray import ObjectRef
from ray.exceptions import GetTimeoutError, ObjectLostError

from ..core.errors import NodeLostError, NotFiniteError
from ..core.storage.checkpoints import Checkpoint
from ..core.types import Snapshot, State
from ..training.coordinator import RecoveryHooks
from ..training.restarts import headline
from .autoscaler import Autoscaler, Load
from .managed_actor import ActorContext
from .managed_parts import (
    ManagedEvaluator,
    ManagedLearner,
    ManagedPart,
    ManagedReplay,
    ManagedRollout,
)
from .placement import Reservation
from .relocation import Placements

_MIN_POLL_SECONDS, _POLL_SECONDS = 0.04, 0.25
_POLL_SHARE = 0.003  # of the time so far, so that a short run does not spend seconds in waits
_LONGEST_TICK_SECONDS = 1.0  # a longer gap was this process's own absence, and no part's silence
_CLOSING_SECONDS = 5
_CLOSING_SECONDS_WHILE_STARTING = 20  # an actor must finish making its environments to close them


class RayBackend:
    """Runs the parts within a reservation, and replaces any that dies or freezes."""

    def __init__(
        self, reservation: Reservation, environment: dict[str, str], joined: bool = False
    ) -> None:
        """Each part's process gets `environment`. In a `joined` Ray, nodes come and go."""
        self.plan, self._environment = reservation.plan, environment
        self._reservation, self._placements = reservation, Placements(reservation, joined)
        self._rollouts: list[ManagedRollout] = []
        self._with_envs: list[ManagedPart] = []
        self._tended: list[ManagedPart] = []
        self._began = self._ticked_at = time.monotonic()

    @property
    def rollout_count(self) -> int:
        return max(len(self._rollouts), len(self._placements.rollouts))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Give the environments a moment to close, unless a second Ctrl-C says to leave at once."""
        if closings := [part.actor.close.remote() for part in self._with_envs if part.actor]:
            all_built = all(part.is_built for part in self._with_envs if part.actor)
            seconds = _CLOSING_SECONDS if all_built else _CLOSING_SECONDS_WHILE_STARTING
            seconds = 0 if isinstance(error, KeyboardInterrupt) else seconds
            ray.wait(closings, num_returns=len(closings), timeout=seconds)
        self._placements.release()

    def start_store(self, checkpoint: Checkpoint | None, recovery: RecoveryHooks) -> ManagedReplay:
        self._placements.watch()
        self._context = ActorContext(self.plan, recovery, self._environment, self._tick)
        self._autoscaler = Autoscaler(self.plan.config, self._placements, recovery.say)
        options, watch = self._reservation.replay, self._placements.watch
        self._replay = ManagedReplay(self._context, options, checkpoint, watch)
        self._replay.tend(set(), 0.0, 0)
        return self._replay

    def start_learner(self, state: State | None) -> ManagedLearner:
        options = self._reservation.learner
        self._learner = ManagedLearner(self._context, self._replay, options, state)
        self._tended.append(self._learner)
        self._learner.tend(set(), 0.0, 0)
        return self._learner

    def start_rollout(self, index: int, state: State | None) -> ManagedRollout:
        self._rollouts.append(rollout := ManagedRollout(index, self._context, self._replay, state))
        rollout.placement = self._placements.rollouts[index]
        self._add_with_envs(rollout)
        return rollout

    def start_evaluator(self) -> ManagedEvaluator:
        self._evaluator = ManagedEvaluator(self._context, self._replay, self._reservation.evaluator)
        self._add_with_envs(self._evaluator)
        return self._evaluator

    def advance(self) -> None:
        self._tick(None)
        if self._learner.is_working:
            if self._placements.learner_node_is_draining:
                raise NodeLostError("the learner's node is shutting down")
            for rollout, placement in zip(self._rollouts, self._placements.rollouts, strict=False):
                rollout.move_to(placement)
            self._scale([rollout for rollout in self._rollouts if rollout.placement])

    def published(self) -> Snapshot:
        while True:
            if broadcast := self._replay.broadcast:
                with suppress(GetTimeoutError, ObjectLostError):  # the learner is being replaced
                    return ray.get(broadcast.snapshot, timeout=_POLL_SECONDS)
            self._tick(None)

    def halt(self) -> None:
        self._learner.is_working = False
        self._tended = [self._learner]
        if not self._evaluator.fatal:
            self._tended.append(self._evaluator)
        self._replay.halt()
        self._shed_gained_actors()

    def _scale(self, placed: list[ManagedRollout]) -> None:
        for rank, rollout in enumerate(placed):
            rollout.set_rank(rank, len(placed))
        self._replay.record_actor_count(len(placed))
        busy = self._learner.busy_seconds, self._replay.busy_seconds
        is_steady = self._replay.is_built and all(p.is_built for p in (*placed, self._learner))
        load = Load(time.monotonic(), len(placed), *busy)
        self._autoscaler.observe(load, is_steady, is_learning=self._replay.status.samples > 0)

    def _add_with_envs(self, part: ManagedPart) -> None:
        self._with_envs.append(part)
        self._tended.append(part)
        part.tend(set(), 0.0, 0)

    def _tick(self, until: "ObjectRef[Any] | None") -> None:
        """Wait a moment, then tend every actor: one wake-up for all, however many they are."""
        self._placements.watch()
        replay = self._replay
        age = self._ticked_at - self._began
        pause = min(_MIN_POLL_SECONDS + _POLL_SHARE * age, _POLL_SECONDS)
        if until is None:
            time.sleep(pause)
        else:
            ray.wait([until], timeout=pause)
        replay.ask_for_report()
        ray.wait(replay.pending[-1:], timeout=_POLL_SECONDS)
        pending = replay.pending + [ref for part in self._tended for ref in part.pending]
        ready = set(ray.wait(pending, num_returns=len(pending), timeout=0)[0]) if pending else set()
        now = time.monotonic()
        seconds, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK_SECONDS), now

        replay.tend(ready, seconds, replay.status.env_steps)
        heartbeats, replay.heartbeats = replay.heartbeats, None
        for part in self._tended:
            if heartbeats and part.caller in heartbeats:
                part.hear(heartbeats[part.caller])
            # Heartbeats come through the replay. While it does not answer, silence proves nothing.
            try:
                part.tend(ready, 0.0 if heartbeats is None else seconds, replay.status.env_steps)
            except Exception as fault:
                if isinstance(fault, NotFiniteError) or not self._can_do_without(part):
                    raise
                part.fatal = None
                self._autoscaler.give_up(headline(fault))
                self._shed_gained_actors()

    def _shed_gained_actors(self) -> None:
        self._placements.shed_gained_actors()
        for rollout in self._rollouts[self.plan.config.actor_count :]:
            rollout.move_to(None)

    def _can_do_without(self, part: ManagedPart) -> bool:
        """A run must not fail because it grew onto a node that lacks its simulator."""
        return part in self._rollouts[self.plan.config.actor_count :] and not part.busy_seconds
