"""Targets that make a `VectorEnv`."""

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv

from wild_envs import Doors


def doors(mode="NextStep"):
    return SyncVectorEnv([Doors] * 3, copy=False, autoreset_mode=mode)


def scripted(mode, time_limit):
    arguments = {"episodes": [[1, 2, 4]], "time_limit": time_limit, "disable_env_checker": True}

    def make():  # it reuses its array, which Gymnasium would hand on as `final_obs`
        env = gymnasium.make("toy_envs:Scripted-v0", **arguments)
        return gymnasium.wrappers.TransformObservation(env, np.copy, None)

    return SyncVectorEnv([make] * 2, copy=False, autoreset_mode=mode)


def gymnasium_cartpole(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs)


def envpool_cartpole(num_envs, seed):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed)
