"""Environments with the spaces and habits that users' own have."""

import os
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def random_leaf(rng):
    sizes = lambda count: rng.integers(2, 5, count)  # noqa: E731
    height, width = rng.integers(3, 50, 2)
    images = [(height, width, 3), (3, height, width), (height, width), (2, height, width, 1)]
    options = [
        lambda: spaces.Box(
            -1e4, 1e6, tuple(sizes(rng.integers(3))), rng.choice(["f4", "f8", "i4"])
        ),
        lambda: spaces.Box(0, 255, images[rng.integers(4)], np.uint8),
        lambda: spaces.Box(0, 1, images[rng.integers(4)], rng.choice(["f4", "?"])),
        lambda: spaces.Discrete(rng.choice([1, 5, 10**7]), start=rng.integers(-3, 3)),
        lambda: spaces.MultiDiscrete(sizes((2, 2)), start=sizes((2, 2)) - 3),
        lambda: spaces.MultiBinary(sizes(rng.integers(1, 3)).tolist()),
    ]
    return options[rng.integers(len(options))]()


def random_space(rng, depth=2):
    kind = rng.integers(3) if depth else 0
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4) * bool(kind))]
    if kind == 2:
        return spaces.Dict(
            [(name, part) for name, part in zip(("z", "a b", "é"), parts, strict=False)]
        )
    return spaces.Tuple(parts) if kind else random_leaf(rng)


class Anything(gymnasium.Env):
    """Its spaces follow from `kind`, and it checks each action."""

    def __init__(self, kind):
        rng = np.random.default_rng(kind)
        self.observation_space, self.length = random_space(rng), rng.choice([1, 7, 10**9])
        self.action_space = [
            spaces.Discrete(3, start=-1),
            spaces.MultiDiscrete([2, 3], start=[5, -1]),
            spaces.MultiBinary(2),
        ][kind % 3]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        reward = np.float32([1e5 * np.sum(action)])
        return self.observation_space.sample(), reward, np.bool(self.time == self.length), 0, {}


class Doors(gymnasium.Env):
    """Three rooms in a row. Door i pays i times `unit`, and one of doors 1 and 2 is locked.

    In room 1 it is door 2. It raises at a locked door, so at gamma 0.5 the best values are known.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, mask_in="info", unit=1.0, offset=0.0):
        self.mask_in, self.unit, self.offset = mask_in, unit, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        if mask_in == "observation":
            self.observation_space = spaces.Dict(
                room=self.observation_space, action_mask=spaces.MultiBinary(3)
            )

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return self.show()

    def step(self, action):
        assert self.mask()[action], "that door is locked"
        self.room += 1
        observation, info = self.show()
        return observation, action * self.unit, self.room == 3, False, info

    def mask(self):
        return np.int8([[1, 0, 1], [1, 1, 0], [1, 0, 1], [0, 0, 0]][self.room])

    def show(self):
        room, mask = np.float32([self.offset + self.room * self.unit]), {"action_mask": self.mask()}
        return ({"room": room} | mask, {}) if self.mask_in == "observation" else (room, mask)


class Parent(gymnasium.Env):
    """Has a child process, and a file in `folder` that gains a line at each `close`."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, folder, raise_at=None):
        self.child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
        self.record = Path(folder, f"{self.child.pid}.env")
        self.record.touch()
        self.time, self.raise_at = 0, raise_at

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.time += 1
        if self.time == self.raise_at:
            raise OSError("the simulator caught fire")
        return 0, 1.0, self.time % 5 == 0, False, {}

    def close(self):
        with self.record.open("a") as file:
            file.write(f"closed by {os.getpid()}\n")
        self.child.terminate()
        self.child.wait()


class Chatty(gymnasium.Wrapper):
    def step(self, action):
        print("#" * 1000)
        return self.env.step(action)


class Thermostat(gymnasium.Env):
    """Shows float64 numbers, one of them constant. The format-3 fixture was trained on it."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.degrees, self.time = self.np_random.uniform(15, 25), 0
        return np.array([self.degrees, 20.0]), {}

    def step(self, action):
        self.degrees, self.time = self.degrees + action - 0.5, self.time + 1
        return np.array([self.degrees, 20.0]), -abs(self.degrees - 20), False, self.time == 10, {}
