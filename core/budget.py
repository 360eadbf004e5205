"""Works out when a run ends, and how far its schedules have come."""

import math
from dataclasses import dataclass, replace
from typing import Self

from . import clock


@dataclass(frozen=True)
class Budget:
    """Holds what one command may spend. On resume, the rest of each schedule is spread over it."""

    steps: int | None
    """This is the run's total, so it includes `steps_before`."""
    minutes: float | None
    started: float
    """The command started at this time on this process's `clock`."""
    steps_before: int = 0
    progress_before: float = 0.0

    @property
    def is_empty(self) -> bool:
        return self.steps_left(self.steps_before) == 0 or self.minutes == 0

    @property
    def elapsed_seconds(self) -> float:
        return clock.now() - self.started

    @property
    def minutes_left(self) -> float | None:
        return None if self.minutes is None else max(0.0, self.seconds_left / 60)

    @property
    def seconds_left(self) -> float:
        """It is negative once the time is up, and infinite if there is no time budget."""
        return math.inf if self.minutes is None else 60 * self.minutes - self.elapsed_seconds

    @property
    def time_share(self) -> float:
        """Give the share of `minutes` that has passed, or 0 if there is no time budget."""
        return min(1.0, self.elapsed_seconds / (60 * self.minutes)) if self.minutes else 0.0

    def after(self, elapsed_seconds: float) -> Self:
        """Give this budget with that much time spent, for a process that has another clock."""
        return replace(self, started=clock.now() - elapsed_seconds)

    def steps_left(self, env_steps: int) -> int | None:
        return None if self.steps is None else max(0, self.steps - env_steps)

    def share_spent(self, env_steps: int) -> float:
        """Give the share that is spent of the steps or of the minutes, whichever is larger."""
        return max(min(1.0, env_steps / self.steps) if self.steps else 0.0, self.time_share)

    def progress(self, env_steps: int) -> float:
        """Give the schedules' progress from 0 to 1: by steps if they are limited, else by time."""
        span = self.steps_left(self.steps_before)
        if span is None:
            share = self.time_share
        else:
            share = min(1.0, (env_steps - self.steps_before) / span) if span else 0.0
        return self.progress_before + (1 - self.progress_before) * share
