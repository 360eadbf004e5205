"""The Ray actor around a rollout actor, the learner or the evaluator."""

import os
import time
from typing import Any

from ...core.metrics import Tally
from ..allocator import reuse_freed_memory


class PartHost:
    """Works in short slices. Between two, it reports and answers any other call."""

    def build(self, builder: str, environment: dict[str, str], args: tuple[Any, ...]) -> None:
        """Not the constructor, where Ray would wrap an error in one of its own.

        `args` travel as one value, so that a link which is given twice stays one link.
        """
        os.environ.update(environment)
        reuse_freed_memory()
        from .. import parts  # only here, so that the driver does without torch

        self._part = getattr(parts, builder)(*args)

    def work(self, seconds: float) -> Tally:
        deadline = time.monotonic() + seconds
        while self._part.step() and time.monotonic() < deadline:
            pass
        tally: Tally = self._part.tally.drain()
        return tally

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._part, method)(*args)
