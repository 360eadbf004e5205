"""Breakout at equal work: Rollick, Stable-Baselines3 and RLlib in turn, on the same cores.

Usage: python benchmarks/throughput.py [--seconds S] [--only NAME ...]
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

from rollick.cluster.hardware import usable_cores

BATCH = 32
SAMPLES_PER_STEP = 8
STEPS_PER_UPDATE = BATCH // SAMPLES_PER_STEP
CAPACITY = 100_000
WARMUP_STEPS = 1_000
TARGET_PERIOD_STEPS = 8_000
EPSILON = 0.01
TIMED_FROM_STEP = 2_000  # so that every queue is full and every kernel has run


class Result(NamedTuple):
    steps_per_second: float
    samples_per_step: float
    bytes_per_transition: float


class Stopwatch:
    """Times every contestant in the same way."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._marks: list[tuple[float, int, int]] = []

    def running(self, steps: int, updates: int) -> bool:
        if steps >= TIMED_FROM_STEP:
            self._marks[1:] = [(time.perf_counter(), steps, updates)]
        return not self._marks or self._marks[-1][0] - self._marks[0][0] < self._seconds

    def result(self, bytes_per_transition: float) -> Result:
        seconds, steps, updates = (end - start for start, end in zip(*self._marks, strict=True))
        return Result(steps / seconds, updates * BATCH / steps, bytes_per_transition)


def rollick(watch: Stopwatch, **changes: Any) -> Result:
    from rollick.cluster.on_ray.launch import ray_wiring
    from rollick.core.loading import load_request
    from rollick.envs.probing import probe
    from rollick.replay.service import Replay

    settings = {
        "network.dueling": False,
        "network.layer_norm": False,
        "learner.double": False,
        "learner.munchausen": 0,
        "learner.batch_size": BATCH,
        "learner.target_period_steps": TARGET_PERIOD_STEPS,
        "replay.samples_per_step": SAMPLES_PER_STEP,
        "replay.capacity": CAPACITY,
        "replay.warmup_steps": WARMUP_STEPS,
    }
    request = load_request("breakout", settings | changes)
    with ray_wiring(request, probe(request.config.env), time.time(), address=None) as wiring:
        wiring.start()
        steps = updates = 0
        while watch.running(steps, updates):
            report = wiring.advance()
            steps, updates = report.status.env_steps, report.updates
        plan = wiring.plan
    return watch.result(Replay(plan.config, plan.spec, plan.budget).buffer.nbytes / CAPACITY)


def stable_baselines3(watch: Stopwatch) -> Result:
    import ale_py  # noqa: F401  (registers the games)
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4),
        buffer_size=CAPACITY,
        learning_starts=WARMUP_STEPS,
        batch_size=BATCH,
        train_freq=STEPS_PER_UPDATE,
        target_update_interval=TARGET_PERIOD_STEPS,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        device="cpu",
    )
    model.learn(10**9, lambda *_: watch.running(model.num_timesteps, model._n_updates))
    stored = sum(getattr(array, "nbytes", 0) for array in vars(model.replay_buffer).values())
    return watch.result(stored / CAPACITY)


def rllib(watch: Stopwatch) -> Result:
    from rollick.cluster.on_ray.session import private_ray

    with private_ray(usable_cores()), tempfile.TemporaryDirectory() as results:
        algorithm = _rllib_dqn(Path(results))
        steps = updates = 0
        learner = algorithm.learner_group._learner
        update = learner.update

        def counted_update(*args: Any, **kwargs: Any) -> Any:
            nonlocal updates
            updates += 1
            return update(*args, **kwargs)

        learner.update = counted_update
        while watch.running(steps, updates):
            steps = int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        episodes = algorithm.local_replay_buffer.episodes
        stored = sum(view.nbytes for episode in episodes for view in episode.get_observations())
        return watch.result(stored / sum(map(len, episodes)))


def _rllib_dqn(results: Path) -> Any:
    import gymnasium
    import torch
    from ray import tune
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
    from ray.tune.trainable import trainable

    def breakout(_: Any) -> Any:
        game = gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
        return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)

    tune.register_env("breakout", breakout)
    torch.set_num_threads(usable_cores())
    trainable.DEFAULT_STORAGE_PATH = str(results)
    network = DefaultModelConfig(
        conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]],
        head_fcnet_hiddens=[512],
    )
    return (
        DQNConfig()
        .environment("breakout", clip_rewards=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=STEPS_PER_UPDATE)
        .rl_module(model_config=network)
        .reporting(min_sample_timesteps_per_iteration=200)
        .training(
            double_q=False,
            dueling=False,
            epsilon=EPSILON,
            train_batch_size_per_learner=BATCH,
            num_steps_sampled_before_learning_starts=WARMUP_STEPS,
            target_network_update_freq=TARGET_PERIOD_STEPS,
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": CAPACITY,
                "alpha": 0.5,
                "beta": 0.4,
            },
        )
        .build_algo()
    )


APE_X = {"learner.double": True, "network.dueling": True, "network.layer_norm": True}
CONTESTANTS: dict[str, Callable[[Stopwatch], Result]] = {
    "rollick": rollick,
    "rollick-fp32": partial(rollick, **{"network.precision": "fp32"}),
    "rollick-double-dueling": partial(rollick, **APE_X),
    "stable-baselines3": stable_baselines3,
    "rllib": rllib,
}
PEERS = ("stable-baselines3", "rllib")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="timed, for each contestant")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    arguments = parser.parse_args()

    results = {}
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            watch = Stopwatch(arguments.seconds)
            results[name] = fresh_process.submit(CONTESTANTS[name], watch).result()

    peers = [name for name in PEERS if name in results]
    table = Table("", "steps/s", "samples/step", "bytes/transition", *(f"x {p}" for p in peers))
    for name, (speed, ratio, size) in results.items():
        multiples = (f"{speed / results[peer].steps_per_second:.2f}" for peer in peers)
        table.add_row(name, f"{speed:.0f}", f"{ratio:.2f}", f"{size:,.0f}", *multiples)
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
