"""Environments whose own metrics are known exactly."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv


class Ledger(gymnasium.Env):
    """Lasts four steps, and reuses its `info`. Action 1 is paid, and raises `risk`."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)

    def __init__(self, profit=-99.0, odd=False, log=None, places=5):
        self.profit, self.odd, self.log, self.level, self.info = profit, odd, log, 0, {}
        self.observation_space = spaces.Discrete(places)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.risk = 0
        self.info.clear()
        return 0, self.info

    def step(self, action):
        self.time, self.risk = self.time + 1, self.risk + action
        self.info |= {"profit": self.profit, "is_success": np.True_, "cost": self.time}
        self.info |= {"load": np.float32(self.time), "risk": self.risk, "level": self.level}
        if self.odd:
            self.info |= {"=cmd()/../<b>": 7, "nan": np.nan, "text": "1", "row": np.ones(2), 3: 3}
            self.info[f"key {self.np_random.integers(10**9)}"] = 1
        if self.log and self.time == 1:
            with Path(self.log).open("a") as file:
                print(self.level, file=file)
        return self.time, float(action), self.time == 4, False, self.info

    def add_levels(self, count, *, times=1):
        self.level += count * times


def vector(mode):
    return SyncVectorEnv([Ledger] * 2, autoreset_mode=mode)


def raise_the_level(evaluation):
    evaluation.call_envs("add_levels", 1)
