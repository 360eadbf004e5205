"""A boat must come to rest at a berth. It is judged by how often it does, in unseen winds.

docs/tutorial-metrics.md walks through this file.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

# Each data set is a record of wind strengths. An episode draws one.
WINDS = {
    "train": np.random.default_rng(0).uniform(-0.4, 0.4, 200),
    "test": np.random.default_rng(1).uniform(-0.4, 0.4, 50),
}
FULL_DISTANCE = 8.0


class Docking(gymnasium.Env):
    """Shows the distance, the speed and the wind. The actions are astern, idle and ahead."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, winds="train", distance=FULL_DISTANCE):
        self.winds, self.distance = WINDS[winds], distance

    def set_distance(self, distance):
        self.distance = distance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.distance * self.np_random.uniform(-1, 1)
        self.speed, self.wind, self.time = 0.0, self.np_random.choice(self.winds), 0
        return self.show(), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.1 * (action - 1 + self.wind)
        self.place, self.time = self.place + self.speed, self.time + 1
        docked = bool(abs(self.place) < 0.3 and abs(self.speed) < 0.1)
        info = {"is_success": docked, "fuel": abs(action - 1)}
        return self.show(), float(docked), docked, self.time >= 60, info

    def show(self):
        return np.array([self.place, self.speed, self.wind], np.float32)


def curriculum(evaluation):
    """Start the training boats further out as the held-out success rate rises."""
    distance = min(2 + 2 * FULL_DISTANCE * evaluation.metrics["is_success"], FULL_DISTANCE)
    evaluation.call_envs("set_distance", distance)
