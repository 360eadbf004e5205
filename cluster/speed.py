"""How fast a run is going, from counts that arrive a chunk at a time."""

from collections import deque
from typing import NamedTuple

from ..core import clock
from ..core.types import ReplayStatus

_MIN_SECONDS = 4.0
_MIN_CHUNKS = 4  # from each actor


class _Arrival(NamedTuple):
    seconds: float
    env_steps: int
    samples: int


class Speedometer:
    """Measures from one arrival to another, over several chunks from each actor.

    Over a fixed interval, a slow actor's one chunk would read as a burst of speed.
    """

    def __init__(self, round_steps: int, start: ReplayStatus) -> None:
        """`round_steps` is one chunk from every actor."""
        self._min_steps = _MIN_CHUNKS * round_steps
        self._arrivals = deque([_Arrival(clock.now(), start.env_steps, start.samples)])

    def record(self, status: ReplayStatus) -> None:
        arrivals = self._arrivals
        if status.env_steps > arrivals[-1].env_steps:
            arrivals.append(newest := _Arrival(clock.now(), status.env_steps, status.samples))
            while (
                newest.env_steps - arrivals[1].env_steps >= self._min_steps
                and newest.seconds - arrivals[1].seconds >= _MIN_SECONDS
            ):
                arrivals.popleft()

    def per_second(self) -> tuple[float, float]:
        """Give steps and samples a second. They fall once the next arrival is long overdue."""
        first, last = self._arrivals[0], self._arrivals[-1]
        seconds = max(last.seconds - first.seconds, clock.now() - last.seconds, 1e-9)
        return (last.env_steps - first.env_steps) / seconds, (
            last.samples - first.samples
        ) / seconds
