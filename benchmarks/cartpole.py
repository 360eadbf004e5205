"""Seconds to solve CartPole-v1, for the whole command: Rollick against a tuned Stable-Baselines3.

Usage: python benchmarks/cartpole.py [--seeds N ...]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOLVED = 475
ZOO = {  # RL Baselines3 Zoo, hyperparams/dqn.yml
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_STEPS = 50_000


def stable_baselines3(seed: int) -> None:
    """Stops at the first ten episodes that reach the mark, or at the Zoo's budget."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env

    stop, env = StopTrainingOnRewardThreshold(SOLVED), make_vec_env("CartPole-v1", 10, 1000 + seed)
    evaluation = EvalCallback(env, stop, n_eval_episodes=10, eval_freq=2_000, verbose=0)
    DQN("MlpPolicy", "CartPole-v1", seed=seed, device="cpu", **ZOO).learn(ZOO_STEPS, evaluation)
    print(evaluation.best_mean_reward)


def timed(*words: object) -> tuple[float, str]:
    command, start = [sys.executable, *map(str, words)], time.monotonic()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.monotonic() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer is not None:
        return stable_baselines3(arguments.peer)

    print("| Seed | Rollick, s | 100 fresh episodes | Stable-Baselines3, s | Its best ten |")
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            run, rollick = Path(scratch, str(seed)), ("-m", "rollick")
            ours, _ = timed(*rollick, "train", "cartpole", "--local", "--seed", seed, "--out", run)
            _, scored = timed(*rollick, "eval", run, "--episodes", 100, "--seed", 1000, "--json")
            theirs, best = timed(__file__, "--peer", seed)
            score = json.loads(scored)["mean_return"]
            print(
                f"| {seed} | {ours:.1f} | {score:.1f} | {theirs:.1f} | {float(best):.1f} |",
                flush=True,
            )
            times.append((ours, theirs))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return print(f"Medians: {ours:.1f} s against {theirs:.1f} s, a share of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
