"""Environments whose actions are continuous, mixed or very many."""

import gymnasium
import numpy as np
from gymnasium import spaces

INF = np.inf
ACTION_SPACES = {
    "lopsided": spaces.Box(np.float32([0, -1e-3, -1e6]), np.float32([1000, 2e-3, 3e6])),
    "open": spaces.Box(np.array([-INF, 5, -INF]), np.array([INF, INF, -5]), dtype=np.float64),
    "widest": spaces.Box(np.finfo("f4").min, np.finfo("f4").max, (2, 2)),
    "half": spaces.Box(0.1, 0.3, (2,), np.float16),
    "scalar": spaces.Box(-2, 2, ()),
    "many": spaces.MultiDiscrete([10] * 6, start=[-3] * 6),
    "mixed": spaces.Dict(
        force=spaces.Box(0, 5, (2,)),
        gear=spaces.Discrete(3, start=1),
        more=spaces.Tuple([spaces.Box(-1, 0, (1,), np.float64), spaces.MultiBinary(2)]),
    ),
}


class Strict(gymnasium.Env):
    """Raises at any action that its space does not contain, in its own type."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, kind):
        self.action_space = ACTION_SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2).astype("f4"), {}

    def step(self, action):
        assert action in self.action_space, action
        self.time += 1
        return self.np_random.uniform(-1, 1, 2).astype("f4"), 1.0, self.time == 4, False, {}


class Aim(gymnasium.Env):
    """One step, which pays `unit` for the action 300 + 400 * observation, and less further off."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1000, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(0, 1, 1).astype("f4")
        return self.shown, {}

    def step(self, action):
        miss = (action[0] - 300 - 400 * self.shown[0]) / 500
        return self.shown, self.unit * (1 - miss**2), True, False, {}


class Levers(gymnasium.Env):
    """Six levers of five places and a dial. Each pays most in a place of its own.

    The first lever's best place is locked, and it raises there.
    """

    observation_space = spaces.Discrete(1)
    action_space = spaces.Tuple([spaces.MultiDiscrete([5] * 6), spaces.Box(0, 4, (1,))])
    info = {"action_mask": ((np.int8([0, 1, 1, 1, 1]), *[np.ones(5, np.int8)] * 5), None)}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        levers, dial = action
        assert levers[0] != 0, "that place is locked"
        reward = -np.abs(levers - np.arange(6) % 5).sum() - abs(dial[0] - 3)
        return 0, reward, True, False, self.info


class Continuous(gymnasium.ActionWrapper):
    """Gives a discrete environment a continuous action, which is rounded down."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Box(0, env.action_space.n - 0.001, (1,))

    def action(self, action):
        return int(self.env.action_space.start + int(action[0]))
