"""Environments whose every step is known. Their ids are `toy_envs:Name-v0`."""

import threading
from pathlib import Path
from time import sleep

import gymnasium
import numpy as np

from rollick.core.protocols import Policy
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import EnvStep


class Scripted(gymnasium.Env):
    """Pays each list of `episodes` in turn, over and over. It shows [100 * episode + time].

    With `by_seed`, the seed chooses the one episode that it repeats.
    """

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, episodes, time_limit=False, by_seed=False, note=""):
        self.episodes, self.time_limit, self.by_seed = episodes, time_limit, by_seed
        self.episode = -1
        self.shown = np.zeros(1, np.float32)  # one array, written over, as some environments do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.by_seed and seed is not None:
            self.episodes = [self.episodes[seed % len(self.episodes)]]
        self.episode, self.time = self.episode + 1, 0
        return self.show(), {}

    def step(self, action):
        rewards = self.episodes[self.episode % len(self.episodes)]
        self.time += 1
        over = self.time == len(rewards)
        ending = (False, over) if self.time_limit else (over, False)
        return self.show(), rewards[self.time - 1], *ending, {}

    def show(self):
        self.shown[0] = 100 * self.episode + self.time
        return self.shown


class Endless(gymnasium.Env):
    """Pays 1 for ever, unless it is told to fail at some step."""

    observation_space = gymnasium.spaces.Discrete(3, start=5)
    action_space = gymnasium.spaces.Discrete(2, start=-1)

    def __init__(self, raise_at=None, nan_at=None):
        self.raise_at, self.nan_at, self.time = raise_at, nan_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 5, {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        if self.time == self.raise_at:
            raise OSError("the simulator caught fire")
        return 7, float("nan") if self.time == self.nan_at else 1.0, False, False, {}


class Fickle(Scripted):
    """Pays 1 for each of five steps, until a file in `folder` tells it to misbehave.

    The first environment to see `raise-once` or `hang-once` takes the file away.
    """

    def __init__(self, folder, step_seconds=0):
        super().__init__([[1] * 5])
        self.folder, self.step_seconds = Path(folder), step_seconds

    def reset(self, *, seed=None, options=None):
        if self.claims("hang-once"):
            threading.Event().wait()
        if self.claims("raise-once") or (self.folder / "raise").exists():
            raise OSError("the simulator caught fire")
        self.episode = -1
        observation, info = super().reset(seed=seed)
        return observation * np.nan if (self.folder / "nan").exists() else observation, info

    def step(self, action):
        sleep(self.step_seconds)
        return super().step(action)

    def claims(self, name):
        try:
            (self.folder / name).unlink()
        except FileNotFoundError:
            return False
        return True


class Camerashy(Scripted):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__([[1, 1]])
        self.render_mode = render_mode

    def render(self):
        raise OSError("no display")


gymnasium.register("Camerashy-v0", Camerashy, disable_env_checker=True)
gymnasium.register("Scripted-v0", Scripted, disable_env_checker=True)
gymnasium.register("Fickle-v0", Fickle, disable_env_checker=True)
gymnasium.register("Endless-v0", Endless)


class Stamped:
    """A batch whose frames are [actor, environment, episode, time], stacked as Atari's are."""

    spec = EnvSpec(
        {"screen": Field((4,), "uint8", stack=4), "clock": Field((), "int64")}, discrete(2)
    )

    def __init__(self, actor, rng, longest=12):
        self.actor, self.rng, self.longest = actor, rng, longest

    def reset(self, seeds):
        self.episode, self.time = np.ones(len(seeds), int), np.zeros(len(seeds), int)
        return self.show()

    def step(self, actions):
        self.time += 1
        reached = self.show()
        ended = self.time >= self.rng.integers(1, self.longest + 1, len(actions))
        truncated = ended & (self.rng.random(len(actions)) < 0.5)
        self.episode, self.time = self.episode + ended, self.time * ~ended
        ones, nothing = np.ones(len(actions)), np.zeros(len(actions), bool)
        flags = ended & ~truncated, truncated, nothing, nothing
        return EnvStep(reached, self.show(), ones, *flags, np.full(len(ones), None))

    def show(self):
        views = enumerate(zip(self.episode, self.time, strict=True))
        screens = [self.stack(self.actor, env, episode, time) for env, (episode, time) in views]
        return {"screen": np.array(screens), "clock": self.time.copy()}

    @staticmethod
    def stack(actor, env, episode, time):
        times = range(int(time) - 3, int(time) + 1)
        frames = [[actor, env, episode % 256, t] if t >= 0 else [0] * 4 for t in times]
        return np.array(frames, np.uint8)


class ThreeLives:
    """One game: each of three lives takes two steps, and pays 7 in the first."""

    spec = EnvSpec({"state": Field((1,), "float32")}, discrete(2))

    def reset(self, seeds):
        self.time = 0
        return {"state": np.zeros((1, 1), np.float32)}

    def step(self, actions):
        self.time = self.time % 6 + 1
        shown = {"state": np.zeros((1, 1), np.float32)}
        flags = np.array([[self.time == 6], [False], [self.time in (2, 4)], [False]])
        return EnvStep(shown, shown, np.array([7.0 * (self.time % 2)]), *flags, np.full(1, None))

    def close(self):
        pass


class FirstAction(Policy):
    """A policy that always takes action 0, which is NOOP on Atari."""

    def load(self, snapshot):
        self.version = snapshot.version

    def act(self, observation, state, rng):
        return self.preferences(observation).argmax(1), {}, state

    def preferences(self, observation):
        return np.zeros((len(next(iter(observation.values()))), 1))
