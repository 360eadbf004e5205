"""What every contestant of the throughput benchmark does, and how it is timed."""

import time
from typing import Any, NamedTuple

from rollick.training.requests import Request, load_request

BATCH = 32
SAMPLES_PER_STEP = 8
STEPS_PER_UPDATE = BATCH // SAMPLES_PER_STEP
CAPACITY = 100_000
WARMUP_STEPS = 1_000
TARGET_PERIOD_STEPS = 8_000
EPSILON = 0.01
TIMED_FROM_STEP = 2_000  # so that every queue is full and every kernel has run


class Result(NamedTuple):
    steps_per_second: float
    samples_per_step: float
    bytes_per_transition: float


class Stopwatch:
    """Times every contestant in the same way."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._marks: list[tuple[float, int, int]] = []

    def running(self, steps: int, updates: int) -> bool:
        if steps >= TIMED_FROM_STEP:
            self._marks[1:] = [(time.perf_counter(), steps, updates)]
        return not self._marks or self._marks[-1][0] - self._marks[0][0] < self.seconds

    def result(self, bytes_per_transition: float) -> Result:
        seconds, steps, updates = (end - start for start, end in zip(*self._marks, strict=True))
        # Steps that have run ahead of their updates are not done yet.
        done = min(steps, updates * STEPS_PER_UPDATE)
        return Result(done / seconds, updates * BATCH / steps, bytes_per_transition)


def request_for(**changes: Any) -> Request:
    """`--algo dqn` has the 2015 network, batch 32 and 8 samples a step already."""
    settings = {
        "algo": "dqn",
        "learner.target_period_steps": TARGET_PERIOD_STEPS,
        "replay.capacity": CAPACITY,
        "replay.warmup_steps": WARMUP_STEPS,
    }
    return load_request("breakout", settings | changes)
