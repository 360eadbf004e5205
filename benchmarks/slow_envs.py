"""CartPole with a delay in each step, to stand for slow simulators."""

import fcntl
import tempfile
import time
from pathlib import Path

import gymnasium


class Quick(gymnasium.Wrapper):
    def __init__(self, stops_when_solved: bool = False) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        if not stops_when_solved:
            self.unwrapped.reward_threshold = None

    def step(self, action):
        self.delay()
        return self.env.step(action)

    def delay(self) -> None:
        pass


class Waiting(Quick):
    def delay(self) -> None:
        time.sleep(0.02)


class Uneven(Quick):
    """One step in fifty takes 15 times as long."""

    def delay(self) -> None:
        time.sleep(0.3 if self.np_random.random() < 1 / 50 else 0.02)


class Computing(Quick):
    """Each step takes 5 ms of a core."""

    def delay(self) -> None:
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass


class OneCoreEach(Quick):
    """Each container can take 100 steps a second. A lock and a sleep stand for its core."""

    def delay(self) -> None:
        with Path(tempfile.gettempdir(), "one-core-each").open("a") as core:
            fcntl.flock(core, fcntl.LOCK_EX)
            time.sleep(0.01)
