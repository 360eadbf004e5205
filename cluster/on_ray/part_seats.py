"""The seats of the learner, the evaluator and the rollout actors, and what each new actor gets."""

import time
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import ray

from ...core.metrics import Tally
from ...core.scores import Score, Trial
from ...core.seeds import unrepeatable_state
from ...core.types import State
from ..planning import Plan
from ..wiring import Lifeline
from .berths import Berth
from .links import LearnerLink, Link, RolloutLink
from .part_host import EvaluatorHost, LearnerHost, PartHost, RolloutHost
from .replay_seat import ReplaySeat
from .seat import Seat

_SLICE_SECONDS = 0.5
_LEARNER_COPY_SECONDS = 10.0
# Ray lowers its workers' priority. The learner keeps its own, since its one thread sets the pace.
_FIRST_FOR_A_CORE = {"runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}}}


@dataclass(frozen=True)
class Surroundings:
    plan: Plan
    lifeline: Lifeline
    replay: ReplaySeat
    environment: dict[str, str]
    """Set in the process of each part."""


class PartSeat(Seat):
    kind: ClassVar[type[PartHost]]
    query: ClassVar[str]
    """The part's method whose answer comes back with each slice of work."""
    slices_queued: ClassVar[int] = 3  # so a part starts its next without waiting for the supervisor

    def __init__(self, name: str, around: Surroundings, options: dict[str, Any]) -> None:
        super().__init__(name, around.plan, options, around.lifeline)
        self._replay, self._environment = around.replay, around.environment
        self.working = True

    @abstractmethod
    def _link(self) -> Link: ...

    @abstractmethod
    def _build(self) -> None:
        """Call `_send_build`."""

    @abstractmethod
    def _read(self, answer: Any) -> None:
        """Take the answer to `query`."""

    def _fill(self) -> None:
        if self._replay.host is not None:
            self._spawn(self.kind, self._link(), self._environment)
            self._slices = 0
            self._connect()
            self._build()

    def _feed(self) -> None:
        if self._replay.host is not None and self._connected_to != self._replay.caller:
            self._connect()
        while self.working and self._replay.built and self._slices < self.slices_queued:
            self._slices += 1
            self.send("work", _SLICE_SECONDS, self.query, then=self._worked)

    def _connect(self) -> None:
        self._connected_to = self._replay.caller
        self.send("connect", self._replay.host)

    def _send_build(self, *args: Any) -> None:
        def built(_: None) -> None:
            self.built, self._heard_at = True, time.monotonic()

        self.send("build", self._plan, *args, then=built)

    def _worked(self, result: tuple[Tally, Any]) -> None:
        self._slices -= 1
        self.tally.merge(result[0])
        self._read(result[1])
        self._credit(self._seconds_at_work())

    def _credit(self, seconds: float) -> None:
        self._restarts.worked(seconds, self._replay.status.env_steps)


class RolloutSeat(PartSeat):
    kind = RolloutHost
    query = "state"

    def __init__(
        self, index: int, around: Surroundings, berth: Berth | None, state: State | None
    ) -> None:
        super().__init__(f"rollout actor {index}", around, {})
        self._index, self._berth, self.state = index, berth, state

    def move_to(self, berth: Berth | None) -> None:
        """Without a berth, the seat stays empty. A move is no fault, so it is not counted."""
        if berth == self._berth:
            return
        self._berth = berth
        if self.host is not None:
            if self.built:
                self.host.close.remote()  # then it ends, as nothing refers to it any more
            else:
                ray.kill(self.host)
            self._forget_host()
        news = f"moves to {berth.kind}, on {berth.node_id[:8]}" if berth else "waits for a worker"
        self._lifeline.say(f"{self.caller.name.capitalize()} {news}.")

    def _fill(self) -> None:
        if self._berth:
            self._options = self._berth.options
            super()._fill()

    def _link(self) -> Link:
        assert self._berth
        on_policy = not self._plan.config.family.uses_replay
        return RolloutLink(self.caller, on_policy, self._berth.distant)

    def _build(self) -> None:
        if self.caller.term:  # the same seeds might lead it to the same fault
            self.state = {"rng": unrepeatable_state()}
        self._send_build(self._index, self.state)

    def _read(self, answer: State) -> None:
        self.state = answer


class LearnerSeat(PartSeat):
    """Keeps a recent copy of the learner's state, for the next actor to start from."""

    kind = LearnerHost
    query = "counts"

    def __init__(self, around: Surroundings, options: dict[str, Any], state: State | None) -> None:
        super().__init__("the learner", around, options | _FIRST_FOR_A_CORE)
        self.counts = (0, 0)
        self.keep(state)

    def keep(self, state: State | None) -> None:
        self._state, self._copied_at = state, time.monotonic()

    def _link(self) -> Link:
        return LearnerLink(self.caller)

    def _build(self) -> None:
        self._send_build(self._state)
        self.send("call", self.query, then=self._read)

    def _feed(self) -> None:
        super()._feed()
        stale = time.monotonic() - self._copied_at >= _LEARNER_COPY_SECONDS
        if stale and self.built and self.working:
            self._copied_at = float("inf")  # until this copy comes
            self.send("call", "state", then=self.keep)

    def _vacate(self, fault: Exception, env_steps: int) -> None:
        self._copied_at = time.monotonic()
        super()._vacate(fault, env_steps)

    def _read(self, answer: tuple[int, int]) -> None:
        self.counts = answer


class EvaluatorSeat(PartSeat):
    """Remembers the trial in progress, for the next actor to play again."""

    kind = EvaluatorHost
    query = "score"
    slices_queued = 1

    def __init__(self, around: Surroundings, options: dict[str, Any]) -> None:
        super().__init__("the evaluator", around, options)
        self._trial: Trial | None = None
        self._begun: Trial | None = None
        self.score: Score | None = None

    def begin(self, trial: Trial) -> None:
        def begun(_: None) -> None:
            self._begun = trial

        self._trial, self.score = trial, None
        if self.host is not None:
            self.send("call", "start", trial, then=begun)

    def _link(self) -> Link:
        return Link(self.caller)

    def _build(self) -> None:
        self._send_build()
        if self._trial:
            self.begin(self._trial)

    def _read(self, answer: Score | None) -> None:
        if answer is not None and self._begun is self._trial:
            self._trial, self.score = None, answer
            self._restarts.forgive()

    def _credit(self, seconds: float) -> None:
        if self._trial is None:  # within a trial, only its end shows that the fault has gone
            super()._credit(seconds)
