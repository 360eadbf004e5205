"""The Ray actors around a rollout actor, the learner and the evaluator.

Each is built by a call, since Ray would wrap a constructor's error in one of its own. And each
imports the parts only then, so that the driver does without torch.
"""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from ...core.activity import Activity
from ...core.lending import unpack_lent
from ...core.metrics import Tally
from ...core.types import State
from ..allocator import reuse_freed_memory
from ..planning import Plan
from ..signals import leave_shelter
from .links import CutOffError
from .replay_host import Pulse

_PULSE_SECONDS = 1.0
_CUT_OFF_PAUSE_SECONDS = 0.05


class PartHost:
    """Works in short slices. Between two, it reports and answers any other call."""

    def __init__(self, link: Any, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        reuse_freed_memory()
        self._link = link
        self._part: Any = None
        threading.Thread(target=self._send_pulses, daemon=True).start()

    def connect(self, replay: Any) -> None:
        self._link.connect(replay)

    def work(self, seconds: float, query: str) -> tuple[Tally, Any]:
        """Gives what the part has gathered, and its answer to the method named `query`."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                if not self._part.step():
                    break
            except CutOffError:
                time.sleep(_CUT_OFF_PAUSE_SECONDS)
            except Exception:
                with suppress(Exception):  # the first error is the one to report
                    self.close()
                raise
        return self._part.tally.drain(), self.call(query)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._part, method)(*args)

    def close(self) -> None:
        part, self._part = self._part, None
        if part is not None:
            part.close()

    def _send_pulses(self) -> None:
        """Counts its own beats, not the clock, so a machine that slept is not taken for hung."""
        seen, seconds = None, 0.0
        while True:
            now = Activity.current
            seconds = seconds + _PULSE_SECONDS if now is not None and now is seen else 0.0
            self._link.send_pulse(Pulse(now.name if now else "", seconds))
            seen = now
            time.sleep(_PULSE_SECONDS)


class RolloutHost(PartHost):
    def build(self, plan: Plan, index: int, state: State | None) -> None:
        from ..parts import build_rollout

        leave_shelter()
        unpack_lent(plan.lent)
        self._part = build_rollout(plan, index, self._link, self._link, state)


class EvaluatorHost(PartHost):
    def build(self, plan: Plan) -> None:
        from ..parts import build_evaluator

        leave_shelter()
        unpack_lent(plan.lent)
        self._part = build_evaluator(plan)


class LearnerHost(PartHost):
    def build(self, plan: Plan, state: State | None) -> None:
        from ..parts import build_learner

        unpack_lent(plan.lent)
        self._part = build_learner(plan, self._link, self._link, state)

    def finish(self) -> bool:
        """False if the replay was lost first."""
        try:
            self._part.finish()
        except CutOffError:
            return False
        return True
