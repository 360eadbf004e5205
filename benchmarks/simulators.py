"""Slow simulators: Rollick with no settings, against Stable-Baselines3 and RLlib with 16 copies.

Usage: python benchmarks/simulators.py speed|solve|peer-steps|highway
           [--minutes M] [--simulators NAME ...]

A peer steps its copies in lock step, so what it learns does not depend on their speed. Its time to
solve is therefore its steps on plain CartPole, over its steps a second on the slow one. That leaves
out its start-up and all its evaluation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import slow_envs
from small_tasks import TASKS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.core.storage.status import steps_per_second

COPIES, SEEDS, MAX_STEPS = 16, range(5), 100_000
ROLLICK = (sys.executable, "-m", "rollick")
HIGHWAY = "highway_env:highway-fast-v0"
# With 16 copies, a call is 16 steps. RL Zoo's DQN makes one update for every two steps.
CARTPOLE_DQN = TASKS["CartPole"].zoo_dqn | {"train_freq": 16, "exploration_fraction": 0.08}
CARTPOLE_PPO, SOLVED = TASKS["CartPole"].zoo_ppo, TASKS["CartPole"].mark
HIGHWAY_DQN = {  # highway-env's own example, with its one update for each step
    "policy_kwargs": {"net_arch": [256, 256]},
    "learning_rate": 5e-4,
    "buffer_size": 15_000,
    "learning_starts": 200,
    "batch_size": 32,
    "gamma": 0.8,
    "train_freq": 1,
    "gradient_steps": -1,
    "target_update_interval": 50,
}

Training = Iterator[tuple[int, Callable[[np.ndarray], np.ndarray]]]
"""Yields the steps so far, and the greedy policy."""


def stable_baselines3(name: str, settings: dict, make, seed: int, budget=MAX_STEPS) -> Training:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(1)
    settings = {key: x for key, x in settings.items() if key not in ("envs", "normalize", "steps")}
    makers = [make] * COPIES
    envs = DummyVecEnv(makers) if make is slow_envs.Quick else SubprocVecEnv(makers, "fork")
    model = getattr(sb3, name)("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    follow = model._update_current_progress_remaining  # its schedules span all the calls below
    model._update_current_progress_remaining = lambda steps, _: follow(min(steps, budget), budget)
    with closing(envs):
        while True:
            yield model.num_timesteps, lambda shown: model.predict(shown, deterministic=True)[0]
            model.learn(512, reset_num_timesteps=False)


def rllib_training(algorithm, act: Callable) -> Training:
    steps = 0
    try:
        while True:
            yield steps, act
            steps = int(algorithm.train()["num_env_steps_sampled_lifetime"])
    finally:
        algorithm.stop()


def rllib(make, seed: int) -> Training:
    import torch
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from rollick.cluster.session import ray_session, temporary_environment

    with temporary_environment({"PYTHONPATH": str(Path(__file__).parent)}), ray_session(None):
        tune.register_env("simulator", lambda _: make())
        runners = 0 if make is slow_envs.Quick else COPIES
        config = PPOConfig().environment("simulator").debugging(seed=seed, log_level="ERROR")
        config.env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=1 if runners else COPIES,
            num_cpus_per_env_runner=0,
        )
        # These are from RLlib's tuned example for CartPole.
        config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01)
        model = DefaultModelConfig([32], fcnet_activation="linear", vf_share_layers=True)
        algorithm = config.rl_module(model_config=model).build_algo()

        def act(shown: np.ndarray) -> np.ndarray:
            outputs = algorithm.get_module().forward_inference({"obs": torch.from_numpy(shown)})
            return outputs["action_dist_inputs"].argmax(1).numpy()

        yield from rllib_training(algorithm, act)


PEERS = {
    "Stable-Baselines3's PPO": partial(stable_baselines3, "PPO", CARTPOLE_PPO),
    "Its DQN": partial(stable_baselines3, "DQN", CARTPOLE_DQN),
    "RLlib's PPO": rllib,
}


def train_for(
    training: Training, seconds: float, steps: float = np.inf
) -> tuple[int, float, Callable]:
    """Give the steps, their rate, and a policy that works while `training` is open."""
    next(training)
    began = time.monotonic()
    for taken, act in training:
        if (elapsed := time.monotonic() - began) >= seconds or taken >= steps:
            return taken, taken / elapsed, act
    raise AssertionError


def speed_of(training: Training, seconds: float) -> float:
    with closing(training):
        return train_for(training, seconds)[1]


def mean_return(act: Callable, env_id: str, episodes: int) -> float:
    with closing(gymnasium.make_vec(env_id, episodes)) as envs:
        shown, returns, playing = envs.reset(seed=10_000)[0], 0, np.ones(episodes, bool)
        while playing.any():
            shown, rewards, terminated, truncated, _ = envs.step(act(shown))
            returns, playing = returns + playing * rewards, playing & ~terminated & ~truncated
    return float(np.mean(returns))


def steps_to_solve(training: Training) -> float:
    with closing(training):
        for steps, act in training:
            if mean_return(act, "CartPole-v1", 100) >= SOLVED:
                return steps
            if steps >= MAX_STEPS:
                break
    return np.inf


def ours(folder: Path, *words: object) -> tuple[dict, float]:
    """Give the run's summary, and the share of the cores that was busy while the command ran."""
    psutil.cpu_percent()
    command = [*ROLLICK, "train", *map(str, words), "--out", folder]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return json.loads((folder / "summary.json").read_text()), psutil.cpu_percent() / 100


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def speed(scratch: Path, simulators: list[str], minutes: float) -> None:
    row("Steps a second", "Rollick", "Cores busy", *PEERS)
    for name in simulators:
        summary, busy = ours(scratch / name, f"{slow_envs.__file__}:{name}", "--minutes", minutes)
        rates = [speed_of(p(getattr(slow_envs, name), 0), 15 * minutes) for p in PEERS.values()]
        rate = steps_per_second(summary)
        row(name, f"{rate:,.0f}", f"{busy:.0%}", *(f"{each:,.0f}" for each in rates))


def solve(scratch: Path, simulators: list[str], minutes: float) -> None:
    row("Seconds to solve", "Each seed", "Median")
    for name in simulators:
        in_hand, whole = [], []
        for seed in SEEDS:
            run, target = scratch / f"{name}-{seed}", f"{slow_envs.__file__}:{name}"
            summary, _ = ours(run, target, "env.kwargs.stops_when_solved=true", "--seed", seed)
            events = EventAccumulator(str(run)).Reload()
            step, times = events.Scalars("score/eval")[-1].step, events.Scalars("run/wall_seconds")
            in_hand.append(round(next(point.value for point in times if point.step >= step)))
            whole.append(round(summary["wall_seconds"]))
            assert summary["stop_reason"] == "solved"
        row(f"Rollick on {name}, until it has the policy", in_hand, statistics.median(in_hand))
        row("The whole command, which confirms and scores it", whole, statistics.median(whole))


def peer_steps(*_: object) -> None:
    row("Steps to solve", "Each seed", "Median")
    for title, peer in PEERS.items():
        steps = [steps_to_solve(peer(slow_envs.Quick, seed)) for seed in SEEDS]
        row(title, steps, statistics.median(steps))


def highway(scratch: Path, _: list[str], minutes: float) -> None:
    summary, _ = ours(scratch / "run", HIGHWAY, "--minutes", minutes)
    scoring = [*ROLLICK, "eval", scratch / "run", "--episodes", "50", "--json"]
    score = json.loads(subprocess.check_output(scoring))["mean_return"]
    row("Rollick", f"{summary['env_steps']:,} steps", f"{score:.1f}")
    make = partial(gymnasium.make, HIGHWAY)
    with closing(stable_baselines3("DQN", HIGHWAY_DQN, make, 0, summary["env_steps"])) as training:
        steps, _, act = train_for(training, 60 * minutes)
        row("Its DQN", f"{steps:,} steps", f"{mean_return(act, HIGHWAY, 50):.1f}")


def main() -> None:
    races = {"speed": (speed, 1), "solve": (solve, 0), "highway": (highway, 10)}
    races["peer-steps"] = (peer_steps, 0)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--simulators", nargs="*", default=["Waiting", "Uneven", "Computing"])
    arguments = parser.parse_args()
    race, minutes = races[arguments.race]
    with tempfile.TemporaryDirectory() as scratch:
        race(Path(scratch), arguments.simulators, arguments.minutes or minutes)


if __name__ == "__main__":
    main()
