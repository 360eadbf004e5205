"""The replay's seat. A new replay actor is filled from the last checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError

from ...core.checkpoints import Checkpoint
from ...core.errors import StalledError
from ...core.types import ReplayStatus
from ..planning import Plan
from ..wiring import Lifeline
from .replay_host import Broadcast, Caller, Pulse, ReplayHost, ReplayReport
from .seat import Seat


class ReplaySeat(Seat):
    def __init__(
        self,
        plan: Plan,
        options: dict[str, Any],
        lifeline: Lifeline,
        start: Checkpoint | None,
        watch_node: Callable[[], None],
    ) -> None:
        super().__init__("the replay", plan, options, lifeline)
        self._start, self._watch_node = start, watch_node
        self._halted = False
        self.status = ReplayStatus(0, 0, 0, 0.0, False)
        self.broadcast: Broadcast | None = None
        self.pulses: dict[Caller, Pulse] | None = None
        """From the last report, until they are taken."""

    def ask_for_report(self) -> None:
        if self.built and not self.pending:
            self.send("report", self._plan.budget.elapsed_seconds, then=self._read)

    def halt(self) -> None:
        self._halted = True
        if self.built:
            self.send("halt")

    def _fill(self) -> None:
        self.broadcast = None
        self._spawn(ReplayHost)

    def _feed(self) -> None:
        """Loading holds up the supervisor, but no part can work until it is done."""
        if self.built:
            return
        replacing = self.caller.term > 0
        checkpoint = self._lifeline.last_checkpoint() if replacing else self._start
        self._wait(self.host.build.remote(self._plan, self._plan.budget.elapsed_seconds))
        if checkpoint:
            for segment in checkpoint.segments():
                self._wait(self.host.call.remote("load", segment))
            self._wait(self.host.call.remote("restore", checkpoint.state["store"]))
        if self.status.env_steps:  # the learner has had those steps, so the run does not go back
            counts = (self.status.env_steps, self.status.samples)
            self._wait(self.host.call.remote("count_from", *counts))
        if self._halted:
            self._wait(self.host.halt.remote())
        self.status = self._wait(self.host.call.remote("status"))
        self.built, self._heard_at = True, time.monotonic()
        if replacing:
            origin = f"the checkpoint {checkpoint.path}" if checkpoint else "no checkpoint"
            back = f"The replay is back with {self.status.size:,} transitions, from {origin}."
            self._lifeline.say("\n".join([*(checkpoint.notices if checkpoint else ()), back]))

    def _wait(self, answer: Any) -> Any:
        for _ in range(math.ceil(self._stall_limit)):
            with suppress(GetTimeoutError):
                return ray.get(answer, timeout=1)
            self._watch_node()
        raise StalledError("it froze while it was being loaded")

    def _read(self, report: ReplayReport) -> None:
        self.status, self.broadcast, self.pulses = report.status, report.broadcast, report.pulses
        self.tally.merge(report.tally)
        self.hear(Pulse("", 0.0))
        self._restarts.worked(self._seconds_at_work(), report.status.env_steps)
