"""A Ray actor for each part."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError

from ...core.checkpoints import Checkpoint
from ...core.errors import DisplacedError
from ...core.metrics import Tally
from ...core.scores import Trial
from ...core.types import Segment, Snapshot, State
from ..wiring import NO_LIFELINE, Capture, Lifeline, Report
from .berths import Berths
from .part_seats import EvaluatorSeat, LearnerSeat, PartSeat, RolloutSeat, Surroundings
from .placement import Reservation
from .replay_seat import ReplaySeat
from .seat import Seat

_POLL_SECONDS = 0.25
_LONGEST_TICK_SECONDS = 1.0  # a longer gap was this process's own absence, and no part's silence
_CLOSING_SECONDS = 5


class RayWiring:
    def __init__(
        self, reservation: Reservation, environment: dict[str, str], elastic: bool = False
    ) -> None:
        """`environment` is set in the process of each part. If `elastic`, nodes may come and go."""
        self.plan, self._environment = reservation.plan, environment
        self._reservation, self._berths = reservation, Berths(reservation, elastic)
        self._players: list[PartSeat] = []  # those that have environments to close
        self._final_state: State | None = None  # the learner's, once training has stopped
        self._ticked_at = time.monotonic()

    def start(self, checkpoint: Checkpoint | None = None, lifeline: Lifeline = NO_LIFELINE) -> str:
        places, saved = self._reservation, checkpoint.state if checkpoint else {}
        self._saved_rollouts = saved.get("rollouts", {})
        self._replay = ReplaySeat(
            self.plan, places.replay, lifeline, checkpoint, self._berths.watch
        )
        around = Surroundings(self.plan, lifeline, self._replay, self._environment)
        self._learner = LearnerSeat(around, places.learner, saved.get("learner"))
        self._evaluator = EvaluatorSeat(around, places.evaluator)
        self._berths.watch()
        self._rollouts = [
            RolloutSeat(index, around, berth, self._saved_rollouts.get(str(index)))
            for index, berth in enumerate(self._berths.rollouts)
        ]
        self._players = [self._evaluator, *self._rollouts]
        self._parts = [self._learner, *self._players]
        device: str = self._insist(self._learner, "call", "device_name")
        return device

    def advance(self) -> Report:
        self._tick()
        if self._learner.working:
            if self._berths.home_is_leaving:
                raise DisplacedError("the learner's node is shutting down")
            for rollout, berth in zip(self._rollouts, self._berths.rollouts, strict=True):
                rollout.move_to(berth)
        tally = Tally()
        for seat in (self._replay, self._learner, *self._players):
            tally.merge(seat.tally.drain())
        score, self._evaluator.score = self._evaluator.score, None
        return Report(self._replay.status, *self._learner.counts, tally, score)

    def published(self) -> Snapshot:
        while True:
            if broadcast := self._replay.broadcast:
                with suppress(GetTimeoutError, ObjectLostError):  # the learner is being replaced
                    return ray.get(broadcast.snapshot, timeout=_POLL_SECONDS)
            self._tick()

    def evaluate(self, trial: Trial) -> None:
        self._evaluator.begin(trial)

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        return self._ask(self._replay, "call", "full_segments", saved_rows) or []

    def capture(self, saved_rows: Mapping[str, int]) -> Capture | None:
        replay = self._replay.caller  # `saved_rows` holds only for this one
        was_built = self._replay.built
        if (learner := self._final_state or self._ask(self._learner, "call", "state")) is None:
            return None
        self._learner.keep(learner)
        if not was_built or self._replay.caller != replay:
            return None
        if (store := self._ask(self._replay, "call", "capture", saved_rows)) is None:
            return None
        self._replay.status = store.status
        rollouts = {str(i): seat.state for i, seat in enumerate(self._rollouts) if seat.state}
        return Capture(learner, self._saved_rollouts | rollouts, store)

    def stop_training(self) -> Snapshot:
        self._learner.working = False
        self._parts = [self._learner] + ([] if self._evaluator.fatal else [self._evaluator])
        self._replay.halt()
        while not (self._replay.built and self._ask(self._learner, "finish")):
            self._tick()
        self._final_state = self._insist(self._learner, "call", "state")
        self._learner.keep(self._final_state)
        self._learner.counts = self._insist(self._learner, "call", "counts")
        snapshot: Snapshot = self._insist(self._learner, "call", "snapshot")
        return snapshot

    def close(self, patient: bool = True) -> None:
        if closings := [seat.host.close.remote() for seat in self._players if seat.host]:
            ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS * patient)
        self._berths.release()

    def _ask(self, seat: Seat, method: str, *args: Any) -> Any:
        """None if the seat's actor is not ready, or is lost before it answers."""
        if not seat.built:
            self._tick()
            return None
        answers: list[Any] = []
        asked, ref = seat.caller, seat.send(method, *args, then=answers.append)
        while not answers and seat.caller == asked:
            self._tick(until=ref)
        return answers[0] if answers else None

    def _insist(self, seat: Seat, method: str, *args: Any) -> Any:
        while (answer := self._ask(seat, method, *args)) is None:
            pass
        return answer

    def _tick(self, until: Any = None) -> None:
        """Wait a moment, then tend every seat: one wake-up for all, however many they are."""
        self._berths.watch()
        replay = self._replay
        if until is None:
            time.sleep(_POLL_SECONDS)
        else:
            ray.wait([until], timeout=_POLL_SECONDS)
        replay.ask_for_report()
        ray.wait(replay.pending[-1:], timeout=_POLL_SECONDS)
        pending = [ref for seat in (replay, *self._parts) for ref in seat.pending]
        ready = set(ray.wait(pending, num_returns=len(pending), timeout=0)[0]) if pending else set()
        now = time.monotonic()
        seconds, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK_SECONDS), now

        replay.tend(ready, seconds, replay.status.env_steps)
        pulses, replay.pulses = replay.pulses, None
        for seat in self._parts:
            if pulses and seat.caller in pulses:
                seat.hear(pulses[seat.caller])
            # Pulses come through the replay. While it does not answer, silence proves nothing.
            seat.tend(ready, 0.0 if pulses is None else seconds, replay.status.env_steps)
