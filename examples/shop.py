"""Stock control. Each evening a shop orders crates of milk and juice, which come the next morning.

The van costs the same however much it brings, the fridge is small, and weekends are busy.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

DAYS = 56
FRIDGE = 60  # bottles of each drink
CRATE, MAX_CRATES = 10, 5
DEMAND = np.array([6.0, 4.0])  # bottles on an average weekday
BUSYNESS = np.array([0.7, 0.7, 0.8, 1.0, 1.8, 3.0, 2.0])  # from Monday to Sunday
MARGIN = np.array([120, 150])  # cents for each bottle sold
KEEPING = 9  # cents for each bottle left at night
VAN = 900


class Shop(gymnasium.Env):
    observation_space = spaces.Dict(
        stock=spaces.Box(0, FRIDGE, (2,)),
        tomorrow=spaces.Discrete(7),
        # For milk and then for juice: which numbers of crates would fit in the fridge.
        action_mask=spaces.MultiBinary([2, MAX_CRATES + 1]),
    )
    action_space = spaces.MultiDiscrete([MAX_CRATES + 1] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = np.array([20, 20]), 0
        return self.observe(), {}

    def step(self, crates):
        self.stock += CRATE * crates
        if self.stock.max() > FRIDGE:
            raise ValueError(f"{crates} crates do not fit in the fridge")
        sold = np.minimum(self.stock, self.np_random.poisson(DEMAND * BUSYNESS[self.day % 7]))
        self.stock -= sold
        self.day += 1
        profit = MARGIN @ sold - KEEPING * self.stock.sum() - VAN * crates.any()
        return self.observe(), profit, False, self.day == DAYS, {}

    def observe(self):
        fits = self.stock[:, None] + CRATE * np.arange(MAX_CRATES + 1) <= FRIDGE
        stock, tomorrow = self.stock.astype(np.float32), self.day % 7
        return {"stock": stock, "tomorrow": tomorrow, "action_mask": fits.astype(np.int8)}


def rule_of_thumb(observation, low_days=1.0, full_days=4.5):
    """When either drink runs low, top both up. No other two numbers do clearly better."""
    usual = DEMAND * BUSYNESS.mean()
    stock = observation["stock"]
    if (stock > low_days * usual).all():
        return np.zeros(2, int)
    wanted = np.round((full_days * usual - stock) / CRATE)
    return wanted.clip(0, observation["action_mask"].sum(1) - 1).astype(int)


def mean_profit(policy, episodes=300):
    """In cents, over the same customers for any policy."""
    shop, total = Shop(), 0
    for seed in range(episodes):
        observation, _ = shop.reset(seed=seed)
        for _ in range(DAYS):
            observation, profit, *_ = shop.step(policy(observation))
            total += profit
    return total / episodes
