"""Continuous control and PPO: Rollick with no settings, against Stable-Baselines3, SBX and RLlib.

Usage: python benchmarks/continuous.py score|solve|equal-work
           [--tasks ID ...] [--seeds N ...] [--contenders NAME ...] [--minutes M] [--peer-steps N]

`score` gives Rollick's whole command --minutes, and each peer twice that in training alone. `solve`
times Rollick's whole command, and a peer's training alone until 100 episodes reach the mark.
`equal-work` gives both PPOs the same network, rounds, epochs and steps. With --peer-steps, `score`
gives a peer that many steps, so that only its speed need be measured on a quiet machine.
"""

import argparse
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from simulators import Training, mean_return, ours, rllib_training, row, train_for

from rollick.core.storage.status import steps_per_second

MUJOCO = ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5"]
MARKS = {"Pendulum-v1": -200, "LunarLanderContinuous-v3": 200}
EQUAL_WORK = {"CartPole-v1": 50_000, "Acrobot-v1": 50_000, "LunarLander-v3": 200_000}
EQUAL_WORK |= {"Hopper-v5": 200_000}
EQUAL_SETTINGS = (
    *("actors.envs=8", "actors.round_length=256", "network.hidden=[64,64]", "gamma=0.99"),
    *("learner.batch_size=256", "learner.epochs=10", "eval.solved_score=null", "eval.clips=0"),
    *("eval.period_steps=1e9", "eval.final_episodes=20", "eval.final_error=null"),
)
EPISODES = 20
MAX_SECONDS = 600


def sb3_ppo(task: str, seed: int) -> Training:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)  # its networks are too small to gain from two
    # Given an id it would set a render mode, in which LunarLander simulates its exhaust, slowly.
    with closing(VecNormalize(make_vec_env(partial(gymnasium.make, task), 8, seed))) as envs:
        model = PPO("MlpPolicy", envs, n_steps=256, batch_size=256, seed=seed, device="cpu")

        def act(shown: np.ndarray) -> np.ndarray:
            return model.predict(envs.normalize_obs(shown), deterministic=True)[0]

        while True:
            yield model.num_timesteps, act
            model.learn(2_048, reset_num_timesteps=False)


def sac(library: str, task: str, seed: int) -> Training:
    """These are RL Zoo's settings: the defaults, with a longer warm-up on MuJoCo."""
    settings = {"learning_starts": 10_000} if task in MUJOCO else {"learning_rate": 1e-3}
    model = __import__(library).SAC("MlpPolicy", gymnasium.make(task), seed=seed, **settings)
    while True:
        yield model.num_timesteps, lambda shown: model.predict(shown, deterministic=True)[0]
        model.learn(500, reset_num_timesteps=False)


def rllib_ppo(task: str, seed: int) -> Training:
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig

    from rollick.cluster.session import ray_session

    space = gymnasium.make(task).action_space
    with ray_session(None):
        config = PPOConfig().environment(task).debugging(seed=seed, log_level="ERROR")
        config.env_runners(num_env_runners=2, num_envs_per_env_runner=8)
        config.training(lr=3e-4, lambda_=0.95, num_epochs=10, minibatch_size=256, vf_clip_param=1e6)
        algorithm = config.build_algo()

        def act(shown: np.ndarray) -> np.ndarray:
            outputs = algorithm.get_module().forward_inference({"obs": torch.tensor(shown).float()})
            means = outputs["action_dist_inputs"][:, : space.shape[0]].clamp(-1, 1).numpy()
            return space.low + (means + 1) / 2 * (space.high - space.low)

        yield from rllib_training(algorithm, act)


PEERS = {
    "sb3-ppo": sb3_ppo,
    "sb3-sac": partial(sac, "stable_baselines3"),
    "sbx-sac": partial(sac, "sbx"),
    "rllib-ppo": rllib_ppo,
}
OURS = {"rollick": (), "rollick-sac": ("--algo", "sac")}


def score(
    run: Path, name: str, task: str, seed: int, limits: argparse.Namespace
) -> tuple[str, ...]:
    if name in OURS:
        summary, _ = ours(run, task, *OURS[name], "--seed", seed, "--minutes", limits.minutes)
        steps, mean = summary["env_steps"], summary["score"]["mean_return"]
    else:
        limit = (np.inf, limits.peer_steps) if limits.peer_steps else (120 * limits.minutes,)
        with closing(PEERS[name](task, seed)) as training:
            steps, _, act = train_for(training, *limit)
            mean = mean_return(act, task, EPISODES)
    return f"{steps:,.0f} steps", f"{mean:,.0f}"


def solve(run: Path, name: str, task: str, seed: int, _: object) -> tuple[str, ...]:
    if name in OURS:
        words = (f"eval.solved_score={MARKS[task]}", *OURS[name], "--seed", seed)
        summary, _ = ours(run, task, *words)
        return summary["stop_reason"], f"{summary['wall_seconds']:.0f} s"
    seconds, began = 0.0, time.monotonic()
    with closing(PEERS[name](task, seed)) as training:
        for _, act in training:
            seconds += time.monotonic() - began
            # A few episodes come first only to save time, which is not counted either way.
            if all(mean_return(act, task, count) >= MARKS[task] for count in (10, 100)):
                return "solved", f"{seconds:.0f} s"
            if seconds > MAX_SECONDS:
                break
            began = time.monotonic()
    return "unsolved", f"{seconds:.0f} s"


def equal_work(run: Path, name: str, task: str, seed: int, _: object) -> tuple[str, ...]:
    if name in OURS:
        words = ("--algo", "ppo", "--seed", seed, "--steps", EQUAL_WORK[task])
        summary, _ = ours(run, task, *EQUAL_SETTINGS, *words)
        rate = steps_per_second(summary)
        return f"{rate:,.0f} steps/s", f"{summary['score']['mean_return']:,.0f}"
    with closing(sb3_ppo(task, seed)) as training:
        _, rate, act = train_for(training, np.inf, EQUAL_WORK[task])
        return f"{rate:,.0f} steps/s", f"{mean_return(act, task, EPISODES):,.0f}"


def main() -> None:
    races = {
        "score": (score, MUJOCO, [*OURS, *PEERS]),
        "solve": (solve, MARKS, [*OURS, *PEERS]),
        "equal-work": (equal_work, EQUAL_WORK, ["rollick", "sb3-ppo"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--contenders", nargs="+", choices=[*OURS, *PEERS])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--peer-steps", type=int)
    arguments = parser.parse_args()
    race, tasks, contenders = races[arguments.race]
    for task in arguments.tasks or tasks:
        for name in arguments.contenders or contenders:
            for seed in arguments.seeds:
                with tempfile.TemporaryDirectory() as run:
                    row(task, name, seed, *race(Path(run), name, task, seed, arguments))


if __name__ == "__main__":
    main()
