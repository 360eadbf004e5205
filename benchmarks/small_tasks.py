"""Whole commands to a confirmed threshold: Rollick with no settings, against Stable-Baselines3.

Usage: python benchmarks/small_tasks.py [--tasks NAME ...] [--seeds N ...] [--contenders NAME ...]

A peer is confirmed by Rollick's rule: a few episodes reach the mark, and then 100 or more fresh
ones do by three standard errors. It is evaluated on many copies at once, with no clip and no
closing score. The contender `peer` is the quickest for each task on the tuning seed, 100.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

MAX_SECONDS = 120
EVALUATION_SHARE = 0.5  # a peer plays this many steps in evaluation for each that it trains
MAX_CONFIRMING_EPISODES = 3_200


class Task(NamedTuple):
    env_id: str
    mark: float
    peer: str
    zoo_ppo: dict
    """These are from RL Baselines3 Zoo's hyperparams/ppo.yml, and the next from its dqn.yml."""
    zoo_dqn: dict | None = None
    words: tuple[str, ...] = ()


def falling(start: float):
    return lambda left: start * left


def dqn(rate, batch, buffer, starts, gamma, target, period, updates, share, epsilon, steps) -> dict:
    return {
        "learning_rate": rate,
        "batch_size": batch,
        "buffer_size": buffer,
        "learning_starts": starts,
        "gamma": gamma,
        "target_update_interval": target,
        "train_freq": period,
        "gradient_steps": updates,
        "exploration_fraction": share,
        "exploration_final_eps": epsilon,
        "policy_kwargs": {"net_arch": [256, 256]},
        "steps": steps,
    }


def ppo(envs, length, batch, epochs, gamma, decay, **others) -> dict:
    rounds = {"envs": envs, "n_steps": length, "batch_size": batch, "n_epochs": epochs}
    return rounds | {"gamma": gamma, "gae_lambda": decay} | others


DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"
TASKS = {
    "CartPole": Task(
        "CartPole-v1",
        475,
        "ppo",
        ppo(8, 32, 256, 20, 0.98, 0.8, learning_rate=falling(1e-3), clip_range=falling(0.2))
        | {"steps": 100_000, "normalize": False},
        dqn(2.3e-3, 64, 100_000, 1_000, 0.99, 10, 256, 128, 0.16, 0.04, 50_000),
    ),
    "Acrobot": Task(
        "Acrobot-v1",
        -100,
        "ppo",
        ppo(16, 256, 64, 4, 0.99, 0.94),
        dqn(6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1, 100_000),
    ),
    "MountainCar": Task(
        "MountainCar-v0",
        -110,
        "ppo",
        ppo(16, 16, 64, 4, 0.99, 0.98),
        dqn(4e-3, 128, 10_000, 1_000, 0.98, 600, 16, 8, 0.2, 0.07, 120_000),
    ),
    "LunarLander": Task(
        "LunarLander-v3",
        200,
        "zoo-ppo",
        ppo(16, 1_024, 64, 4, 0.999, 0.98, ent_coef=0.01, normalize=False),
        dqn(6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1, 100_000),
    ),
    "FrozenLake": Task("FrozenLake-v1", 0.7, "ppo", {"envs": 1, "normalize": False}),
    # Its registered threshold, 8, is above the best policy's mean.
    "Taxi": Task("Taxi-v3", 7, "ppo", {"envs": 1, "normalize": False}),
    "DoorKey": Task(
        DOOR_KEY,
        0.9,
        "ppo",
        ppo(8, 128, 64, 10, 0.99, 0.95, learning_rate=2.5e-4),
        words=("env.wrappers=[minigrid.wrappers:ImgObsWrapper]",),
    ),
}
OURS = {"local": ("--local",), "ray": ()}
PEERS = ("ppo", "zoo-ppo", "zoo-dqn")


def peer_settings(name: str, task: Task) -> dict:
    usual = {"envs": 1, "normalize": False} if name == "zoo-dqn" else {"normalize": True}
    own = {"ppo": ppo(8, 256, 256, 10, 0.99, 0.95), "zoo-ppo": task.zoo_ppo}.get(name, task.zoo_dqn)
    return {"steps": 10**6} | usual | (own or {"steps": 500_000})


def train_peer(name: str, task: Task, seed: int) -> bool:
    """Say whether it was confirmed."""
    import gymnasium
    import numpy as np
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def make() -> gymnasium.Env:
        env = gymnasium.make(task.env_id, disable_env_checker=True)
        if task.env_id == DOOR_KEY:
            from minigrid.wrappers import ImgObsWrapper

            env = gymnasium.wrappers.FlattenObservation(ImgObsWrapper(env))
            env = gymnasium.wrappers.DtypeObservation(env, np.float32)  # or its buffer holds bytes
        return env

    torch.set_num_threads(1)  # its networks are too small to gain from two
    settings = peer_settings(name, task)
    envs, steps = make_vec_env(make, settings.pop("envs"), seed), settings.pop("steps")
    has_numbers = isinstance(envs.observation_space, gymnasium.spaces.Box)
    normalizer = VecNormalize(envs, norm_obs=has_numbers) if settings.pop("normalize") else None
    algorithm = sb3.DQN if name == "zoo-dqn" else sb3.PPO
    model = algorithm("MlpPolicy", normalizer or envs, seed=seed, device="cpu", **settings)
    copies, rng = [make() for _ in range(100)], np.random.default_rng(seed)

    class Evaluation(BaseCallback):
        due, is_confirmed = 2_000, False

        def play(self, count: int) -> np.ndarray:
            shown = {i: copies[i].reset(seed=int(rng.integers(2**31)))[0] for i in range(count)}
            returns = np.zeros(count)
            while shown:
                rows = np.array([*shown.values()])
                rows = normalizer.normalize_obs(rows) if normalizer else rows
                actions = model.predict(rows, deterministic=True)[0].tolist()
                self.due += len(rows) / EVALUATION_SHARE
                for i, action in zip([*shown], actions, strict=True):
                    shown[i], reward, terminated, truncated, _ = copies[i].step(action)
                    returns[i] += reward
                    if terminated or truncated:
                        del shown[i]
            return returns

        def confirm(self) -> bool:
            returns = self.play(100)
            while True:
                lead, error = returns.mean() - task.mark, returns.std(ddof=1) / len(returns) ** 0.5
                if lead >= 3 * error or lead < 0 or len(returns) >= MAX_CONFIRMING_EPISODES:
                    return lead >= 3 * error
                returns = np.concatenate([returns, self.play(100)])

        def _on_rollout_start(self) -> None:
            if self.num_timesteps >= self.due:
                self.due = self.num_timesteps
                self.is_confirmed = self.play(10).mean() >= task.mark and self.confirm()
                self.due = np.clip(
                    self.due, self.num_timesteps + 2_000, self.num_timesteps + 20_000
                )

        def _on_step(self) -> bool:
            return not self.is_confirmed and time.process_time() < MAX_SECONDS

    model.learn(steps, evaluation := Evaluation())
    return evaluation.is_confirmed


def race(name: str, task_name: str, seed: int) -> tuple[float, bool]:
    """Give the command's seconds, and whether it reached the mark."""
    task = TASKS[task_name]
    with tempfile.TemporaryDirectory() as run:
        words = [__file__, "--train", task.peer if name == "peer" else name, "--tasks", task_name]
        words += ["--seeds", seed]
        if name in OURS:
            words = ["-m", "rollick", "train", task.env_id, f"eval.solved_score={task.mark}"]
            words += [*task.words, *OURS[name], "--seed", seed, "--out", run]
        began = time.monotonic()
        output = subprocess.check_output([sys.executable, *map(str, words)], text=True)
        seconds = time.monotonic() - began
        if name not in OURS:
            return seconds, output.split()[-1] == "True"
        return seconds, json.loads(Path(run, "summary.json").read_text())["stop_reason"] == "solved"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    choices = [*OURS, "peer", *PEERS]
    parser.add_argument("--contenders", nargs="+", choices=choices, default=[*OURS, "peer"])
    parser.add_argument("--train", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.train:
        print(train_peer(arguments.train, TASKS[arguments.tasks[0]], arguments.seeds[0]))
        return
    medians = defaultdict(list)
    for task in arguments.tasks:
        for name in arguments.contenders:
            results = [race(name, task, seed) for seed in arguments.seeds]
            medians[name].append(statistics.median(seconds for seconds, _ in results))
            cells = ", ".join(
                f"{seconds:.1f}{'' if ok else ' (unsolved)'}" for seconds, ok in results
            )
            print(f"| {task} | {name} | {medians[name][-1]:.1f} | {cells} |", flush=True)
    for name, each in medians.items():
        print(f"{name}: a geometric mean of {statistics.geometric_mean(each):.1f} s")


if __name__ == "__main__":
    main()
