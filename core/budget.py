"""When a run ends, and how far its schedules have come."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    steps: int | None
    minutes: float | None
    started: float
    """When the command started, in seconds since the epoch."""

    @property
    def elapsed_seconds(self) -> float:
        return time.time() - self.started

    @property
    def time_share(self) -> float:
        """The share of `minutes` that has passed: 0 if there is no such budget."""
        return min(1.0, self.elapsed_seconds / (60 * self.minutes)) if self.minutes else 0.0

    def steps_left(self, env_steps: int) -> int | None:
        return None if self.steps is None else max(0, self.steps - env_steps)

    def progress(self, env_steps: int) -> float:
        """From 0 to 1: by steps where there is a step budget, else by the clock."""
        return min(1.0, env_steps / self.steps) if self.steps else self.time_share
