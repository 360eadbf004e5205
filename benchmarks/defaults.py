"""Default settings on public environments, beside Stable-Baselines3's default DQN.

Usage: python benchmarks/defaults.py [ID ...] [--seeds N ...] [--minutes M]

Rollick trains until it stops by itself, or for any minutes. Stable-Baselines3 then gets the seconds
that Rollick's whole command took, all of them for training. Both are scored on the same episodes.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

import rollick

IDS = ("LunarLander-v3", "Acrobot-v1", "FrozenLake-v1", "MountainCar-v0")
EPISODES = {"FrozenLake-v1": 5_000, "Blackjack-v1": 20_000}  # short and noisy; the others get 100
FIRST_SEED = 2**31  # above any that training uses


def score(env_id: str, act, flat: bool = False) -> float:
    env, returns = make(env_id, flat), []
    for episode in range(EPISODES.get(env_id, 100)):
        (observation, info), total, over = env.reset(seed=FIRST_SEED + episode), 0.0, False
        while not over:
            observation, reward, terminated, truncated, info = env.step(act(observation, info))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


def make(env_id: str, flat: bool) -> gymnasium.Env:
    env = gymnasium.make(env_id)
    is_tuple = isinstance(env.observation_space, gymnasium.spaces.Tuple)  # SB3 takes none
    return gymnasium.wrappers.FlattenObservation(env) if flat and is_tuple else env


class Deadline(BaseCallback):
    """Its exploration follows the share of the steps that is left, so give it that of the time."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.start = seconds, time.monotonic()

    def _on_step(self) -> bool:
        share = (time.monotonic() - self.start) / self.seconds
        self.model._total_timesteps = self.model.num_timesteps / share
        return share < 1


def with_rollick(env_id: str, seed: int, minutes: float | None) -> tuple[float, float]:
    """The score, and the seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        run, start = Path(scratch, "run"), time.monotonic()
        words = ("train", env_id, "--seed", seed, "--out", run)
        words += ("--minutes", minutes) if minutes else ()
        command = [sys.executable, "-m", "rollick", *map(str, words)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        return score(env_id, rollick.load(run).act), seconds


def with_stable_baselines(env_id: str, seed: int, seconds: float) -> float:
    model = DQN("MlpPolicy", make(env_id, flat=True), seed=seed)
    model.learn(10**12, Deadline(seconds))
    return score(env_id, lambda seen, _: int(model.predict(seen, deterministic=True)[0]), flat=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=IDS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # the faster for networks this small
    print("| Environment | Seed | Seconds | Rollick | Stable-Baselines3 |\n|---|---|---|---|---|")
    for env_id in arguments.ids:
        for seed in arguments.seeds:
            ours, seconds = with_rollick(env_id, seed, arguments.minutes)
            theirs = with_stable_baselines(env_id, seed, seconds)
            print(f"| {env_id} | {seed} | {seconds:.0f} | {ours:.3f} | {theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main()
