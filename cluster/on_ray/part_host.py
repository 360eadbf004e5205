"""The Ray actor around a rollout actor, the learner or the evaluator."""

import os
import time
from typing import Any

from ...core.metrics import Tally


class PartHost:
    """Works in short slices. Between two, it reports and answers any other call."""

    def build(self, builder: str, threads: int, environment: dict[str, str], *args: Any) -> None:
        """Not the constructor, where Ray would wrap an error in one of its own."""
        os.environ.update(environment)
        from .. import parts  # imports torch, which reads the environment

        parts.use_threads(threads)
        self._part = getattr(parts, builder)(*args)

    def work(self, seconds: float) -> Tally:
        deadline = time.monotonic() + seconds
        while self._part.step() and time.monotonic() < deadline:
            pass
        tally: Tally = self._part.tally.drain()
        return tally

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._part, method)(*args)
