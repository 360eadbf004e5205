"""One small task, with each of the habits that a real environment may have.

At each of five steps a signal shows one of three colours, and naming it pays `prize`. So the best
score is 5, and a policy that cannot see the signal scores 1.7.
"""

import fcntl
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Signal(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)
    length = 5

    def __init__(self, prize=1.0, step_seconds=0.0):
        self.prize, self.step_seconds = prize, step_seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.colour = 0, self.next_colour()
        return self.observe(), self.info()

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        reward = self.reward(action)
        self.time, self.colour = self.time + 1, self.next_colour()
        return self.observe(), reward, self.time == self.length, False, self.info()

    def next_colour(self):
        return int(self.np_random.integers(3))

    def observe(self):
        return np.eye(3, dtype=np.float32)[self.colour]

    def reward(self, action):
        return self.prize * float(action == self.colour)

    def info(self):
        return {}


class Rescaled(Signal):
    """Shows `offset + scale * signal` in the type `given`, where its space says `declared`."""

    def __init__(self, offset=0.0, scale=1.0, declared="float64", given=None, side=None):
        super().__init__()
        self.offset, self.scale, self.given, self.side = offset, scale, given or declared, side
        limits = np.iinfo(declared) if "int" in declared else None
        low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, (3, side, side) if side else (3,), declared)

    def observe(self):
        signal = np.eye(3)[self.colour]
        if self.side:
            signal = np.tile(signal[:, None, None], (1, self.side, self.side))
        return (self.offset + self.scale * signal).astype(self.given)


class Spoilt(Signal):
    """Its part `level` is a byte until its `after`th step, and then 0.5."""

    observation_space = spaces.Dict(
        signal=Signal.observation_space, level=spaces.Box(0, 255, (1,), np.uint8)
    )

    def __init__(self, after):
        super().__init__()
        self.left = after

    def observe(self):
        self.left -= 1
        return {"signal": super().observe(), "level": [7 if self.left >= 0 else 0.5]}


class Unguarded(Signal):
    """The colour after the right one is forbidden, but choosing it pays 100."""

    def allowed(self):
        return np.arange(3) != (self.colour + 1) % 3

    def reward(self, action):
        return super().reward(action) if self.allowed()[action] else 100.0


class MaskedByMethod(Unguarded):
    def action_masks(self):
        assert self.time < self.length, "the game is over"
        return self.allowed().tolist()


class MaskedLate(Unguarded):
    def info(self):
        return {"action_mask": self.allowed()} if self.time >= 4 else {}

    def reward(self, action):
        return (Unguarded if self.time >= 4 else Signal).reward(self, action)


class GloballyRandom(Signal):
    def __init__(self):
        super().__init__(prize=1 + random.random())

    def next_colour(self):
        return (random.randrange(3) + np.random.randint(3)) % 3  # noqa: NPY002


class FromDict(Signal):
    def __init__(self, env_config):
        super().__init__(env_config.get("prize", 1.0))
        self.length = env_config.pop("length")


gymnasium.register("FromDict-v0", FromDict, kwargs={"env_config": {"length": 2, "prize": 3.0}})


class Drawn(Signal):
    """Renders a few pixels of floats, or `hang`s, `abort`s or gives `nothing` instead."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None, fault=None):
        super().__init__()
        self.render_mode, self.fault = render_mode, fault

    def render(self):
        if self.fault == "hang":
            threading.Event().wait()
        if self.fault == "abort":
            os.abort()
        return None if self.fault else np.tile(0.8 * np.eye(3)[self.colour], (6, 6, 1))


class Fixed(Signal):
    def next_colour(self):
        return 1


class Lottery(Signal):
    def reward(self, action):
        return self.np_random.exponential(self.prize)


class _Sentence(gymnasium.Space):
    pass


class Talking(Signal):
    observation_space = spaces.Dict(signal=Signal.observation_space, mission=_Sentence())


class Unseeded(Signal):
    def reset(self):
        return super().reset()


class Quitting(Signal):
    def step(self, action):
        sys.exit(0)


class Vast(Signal):
    def __init__(self, numbers=3, actions=3):
        super().__init__()
        self.observation_space = spaces.Box(0, 1, (numbers,))
        self.action_space = spaces.Discrete(actions)

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)


class OnOneEngine(Signal):
    """All the copies in a process drive one simulation, and nothing raises."""

    engine = {}  # noqa: RUF012
    colour = property(lambda s: s.engine["colour"], lambda s, x: s.engine.update(colour=x))
    time = property(lambda s: s.engine["time"], lambda s, x: s.engine.update(time=x))


class OnlyOne(Signal):
    """Its engine can be started once in a process."""

    is_running = False

    def __init__(self):
        super().__init__()
        assert not OnlyOne.is_running, "the engine is already running"
        OnlyOne.is_running = True

    def close(self):
        OnlyOne.is_running = False


class Numbered(Signal):
    """Locks the file in `folder` that has its number, as a simulator would take a port."""

    def __init__(self, folder, env_index=0, step_seconds=0.0):
        super().__init__(step_seconds=step_seconds)
        self.file = Path(folder, f"{env_index}.number").open("w")  # noqa: SIM115
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.file.close()
            raise

    def close(self):
        self.file.close()


class Unnumbered(Numbered):
    def __init__(self, folder):
        super().__init__(folder)


class Gated(Signal):
    """A step waits while `folder` has a file `wait-N`, and crashes if it has `crash-N`."""

    def __init__(self, folder, env_index=0):
        super().__init__()
        self.gate, self.crash = (Path(folder, f"{name}-{env_index}") for name in ("wait", "crash"))
        Path(folder, f"made-{env_index}").write_text(f"{os.getpid()} {'torch' in sys.modules}")

    def step(self, action):
        while self.gate.exists():
            time.sleep(0.01)
        if self.crash.exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Sluggish(Signal):
    """Each step waits long. It cannot be made while the file `broken` exists."""

    def __init__(self, broken):
        assert not Path(broken).exists(), "this node has no licence"
        super().__init__(step_seconds=0.4)


class LongWinded(Signal):
    """An episode takes half a minute, and does not say so by a time limit."""

    length = 1000

    def __init__(self):
        super().__init__(step_seconds=0.03)

    def reset(self, *, seed=None, options=None):
        time.sleep(1)
        return super().reset(seed=seed)
