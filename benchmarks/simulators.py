"""Steps a second on slow simulators: Rollick with no settings, against Stable-Baselines3.

Usage: python benchmarks/simulators.py [--seconds N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium

SIMULATORS = ("Waiting", "Uneven", "Computing")
PEER_COPIES = 16


class Waiting(gymnasium.Wrapper):
    """CartPole with no score that ends training, and a wait of 20 ms in each step."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self.unwrapped.reward_threshold = None

    def step(self, action):
        self.delay()
        return self.env.step(action)

    def delay(self) -> None:
        time.sleep(0.02)


class Uneven(Waiting):
    """One step in fifty takes 15 times as long."""

    def delay(self) -> None:
        time.sleep(0.3 if self.np_random.random() < 1 / 50 else 0.02)


class Computing(Waiting):
    """Each step takes 5 ms of a core."""

    def delay(self) -> None:
        until = time.thread_time() + 0.005
        while time.thread_time() < until:
            pass


def ours(simulator: str, seconds: float) -> float:
    from rollick.core.storage.run_folder import RunFolder
    from rollick.core.storage.status import steps_per_second

    with tempfile.TemporaryDirectory() as scratch:
        words = [f"{__file__}:{simulator}", "--minutes", str(seconds / 60), "--out", scratch]
        command = [sys.executable, "-m", "rollick", "train", *words]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return steps_per_second(RunFolder(Path(scratch)).summary())


def stable_baselines3(algorithm: str, simulator: str, seconds: float) -> float:
    """It gets shorter rollouts than PPO's default, so that the time holds several whole ones."""
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    envs = SubprocVecEnv([globals()[simulator]] * PEER_COPIES, start_method="fork")
    options = {"n_steps": 64, "batch_size": 256} if algorithm == "PPO" else {}
    model = getattr(sb3, algorithm)("MlpPolicy", envs, seed=0, device="cpu", **options)
    began = time.monotonic()
    model.learn(10**9, lambda *_: time.monotonic() - began < seconds)
    rate = model.num_timesteps / (time.monotonic() - began)
    envs.close()
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    seconds = parser.parse_args().seconds
    print("| Simulator | Rollick | Stable-Baselines3's PPO | Its DQN |")
    for simulator in SIMULATORS:
        rates = [ours(simulator, seconds)]
        rates += [stable_baselines3(name, simulator, seconds / 2) for name in ("PPO", "DQN")]
        print(f"| {simulator} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
