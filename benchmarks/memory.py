"""Tasks that need a memory: `r2d2` with no other settings, against sb3-contrib's RecurrentPPO.

Usage: python benchmarks/memory.py [--tasks NAME ...] [--seeds N ...] [--contenders NAME ...]
           [--minutes M]

Rollick's time is its whole command's, on Ray or with --local, until the mark is confirmed. The
peer's is its training alone, until 100 episodes have the mark as their mean. Each has --minutes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np


def blind_cartpole() -> gymnasium.Env:
    """Show the position and the angle, and not their velocities."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda shown: shown[::2], space)


def memory_s7() -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("minigrid:MiniGrid-MemoryS7-v0"))


TASKS = {
    "RepeatPreviousEasy": ("popgym:popgym-RepeatPreviousEasy-v0", 0.95),
    "RepeatFirstEasy": ("popgym:popgym-RepeatFirstEasy-v0", 0.9),
    "BlindCartPole": (blind_cartpole, 475),
    "RepeatPreviousMedium": ("popgym:popgym-RepeatPreviousMedium-v0", 0.95),
    "MemoryS7": (memory_s7, 0.9),
}
OURS = {
    "r2d2": ("--algo", "r2d2"),
    "r2d2-local": ("--algo", "r2d2", "--local"),
    "ppo-local": ("--algo", "ppo", "network.memory=64", "--local"),
}


def rollick(name: str, task: str, seed: int, minutes: float) -> tuple[float, float]:
    from simulators import ours

    source, mark = TASKS[task]
    target = source if isinstance(source, str) else f"{__file__}:{source.__name__}"
    # With --minutes alone, exploration would be spread over the limit, and not the default steps.
    words = (f"eval.solved_score={mark}", "--seed", seed, "--minutes", minutes, "--steps", 500_000)
    with tempfile.TemporaryDirectory() as run:
        summary, _ = ours(Path(run), target, *words, *OURS[name])
    return summary["wall_seconds"], summary["score"]["mean_return"]


def recurrent_ppo(task: str, seed: int, minutes: float) -> tuple[float, float]:
    """Its settings follow RL Zoo's for CartPole without velocities (hyperparams/ppo_lstm.yml)."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    def make() -> gymnasium.Env:
        env = gymnasium.make(source) if isinstance(source, str) else source()
        return gymnasium.wrappers.FlattenObservation(env)

    torch.set_num_threads(1)  # its networks are too small to gain from two
    source, mark = TASKS[task]
    envs = VecNormalize(make_vec_env(make, 8, seed))
    scoring = VecNormalize(make_vec_env(make, 20, 10_000), training=False)
    scoring.obs_rms = envs.obs_rms
    network = {"net_arch": {"pi": [64], "vf": [64]}, "lstm_hidden_size": 64, "ortho_init": False}
    network["activation_fn"] = torch.nn.ReLU
    settings = {"n_steps": 32 if task == "BlindCartPole" else 128, "batch_size": 256}
    settings |= {"gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20, "learning_rate": 1e-3}
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=network, seed=seed, **settings)
    seconds, score = 0.0, -np.inf
    while score < mark and seconds < 60 * minutes:
        began = time.monotonic()
        model.learn(2_048, reset_num_timesteps=False)
        seconds += time.monotonic() - began
        if (score := evaluate_policy(model, scoring, 20)[0]) >= mark:
            score = evaluate_policy(model, scoring, 100)[0]
    return seconds, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--contenders", nargs="+", choices=[*OURS, "peer"], default=["r2d2", "peer"]
    )
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for name in arguments.contenders:
            for seed in arguments.seeds:
                limits = task, seed, arguments.minutes
                seconds, score = rollick(name, *limits) if name in OURS else recurrent_ppo(*limits)
                print(f"| {task} | {name} | {seed} | {seconds:.0f} s | {score:.3f} |", flush=True)


if __name__ == "__main__":
    main()
