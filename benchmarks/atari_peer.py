"""Trains Stable-Baselines3's PPO on an Atari game for a fixed time, and scores whole games.

Usage: python benchmarks/atari_peer.py [--game NAME] [--minutes M] [--seed N] [--episodes N]

The settings are RL Baselines3 Zoo's for Atari, with its two schedules following the clock. The
minutes are all training: unlike Rollick's, they do not have to hold the start-up or any scoring.
"""

import argparse
import time

import ale_py  # noqa: F401  (registers the games)
import numpy as np
import torch
from scipy.stats import sem
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecFrameStack

from rollick.training.hardware import reuse_freed_memory, usable_cores

ENVS = 8
REPORT_SECONDS = 60


def games(name: str, seed: int) -> VecEnv:
    env_id = f"ale_py:{name}NoFrameskip-v4"
    return VecFrameStack(make_atari_env(env_id, ENVS, seed, vec_env_cls=SubprocVecEnv), 4)


def train(name: str, seconds: float, seed: int) -> PPO:
    def falling(first: float):
        return lambda _: first * max(0, 1 - (time.monotonic() - start) / seconds)

    def goes_on(*_: object) -> bool:
        nonlocal reported
        if (elapsed := time.monotonic() - start) >= reported + REPORT_SECONDS:
            reported, score = elapsed, np.mean([game["r"] for game in model.ep_info_buffer])
            print(f"{elapsed:.0f} s, {model.num_timesteps:,} steps: {score:.1f}", flush=True)
        return elapsed < seconds

    start, reported = time.monotonic(), 0.0  # PPO's constructor already calls the schedules
    rounds = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}
    schedules = {"learning_rate": falling(2.5e-4), "clip_range": falling(0.1)}
    model = PPO("CnnPolicy", games(name, seed), **rounds, **schedules, seed=seed, device="cpu")
    model.policy.to(memory_format=torch.channels_last)
    start = time.monotonic()  # the start-up is not counted
    model.learn(10**9, goes_on)
    model.env.close()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=30)
    arguments = parser.parse_args()
    torch.set_num_threads(usable_cores())
    reuse_freed_memory()
    model = train(arguments.game, 60 * arguments.minutes, arguments.seed)
    # The Monitor under the Atari wrappers gives whole games, with their unclipped rewards.
    fresh = games(arguments.game, 1000 + arguments.seed)
    returns, _ = evaluate_policy(
        model, fresh, arguments.episodes, deterministic=False, return_episode_rewards=True
    )
    print(f"{np.mean(returns):.1f} ± {sem(returns):.1f} after {model.num_timesteps:,} steps")


if __name__ == "__main__":
    main()
