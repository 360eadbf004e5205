"""Multi-step returns (Sutton and Barto 2018, section 7.1)."""

from typing import NamedTuple

import numpy as np

from .types import Array


class Windows(NamedTuple):
    """The window that starts at each step. All are [time, envs]."""

    reward: Array
    discount: Array
    last: Array
    """The time of the window's last step."""
    complete: Array
    """False where the window needs steps that have not been played yet."""


def n_step_windows(rewards: Array, discounts: Array, ends: Array, n: int) -> Windows:
    """Sum up to `n` rewards from each step on, stopping at `ends`. All inputs are [time, envs].

    A time limit is an end that keeps its discount; a real ending has discount 0.
    """
    length = len(rewards)
    reward = np.zeros(rewards.shape)
    discount = np.ones(rewards.shape)
    steps = np.zeros(rewards.shape, int)
    running = np.ones(rewards.shape, bool)
    for ahead in range(min(n, length)):
        starts = slice(length - ahead)
        reward[starts] += running[starts] * discount[starts] * rewards[ahead:]
        discount[starts] *= np.where(running[starts], discounts[ahead:], 1)
        steps[starts] += running[starts]
        running[starts] &= ~ends[ahead:]
    last = np.arange(length)[:, None] + steps - 1
    return Windows(reward, discount, last, complete=~running | (steps == n))


def monte_carlo_returns(rewards: Array, discounts: Array, times: Array) -> Array:
    """G_t for whole episodes laid end to end, each starting at time 0. All are [steps]."""
    returns, later = np.zeros(len(rewards)), 0.0
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + discounts[step] * later
        later = returns[step] if times[step] else 0.0
    return returns
