"""What a step costs each of the three big jobs, timed alone on one thread.

Usage: python benchmarks/ceiling.py [KEY=VALUE ...]    (for Breakout's settings)
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch

from rollick.agents.dqn import Apex, DQNConfig
from rollick.core.config.loading import parse_overrides
from rollick.core.config.settings import Config
from rollick.core.types import Transitions, select
from rollick.envs.factory import make_envs
from rollick.learner.pipeline import to_device
from rollick.training.hardware import reuse_freed_memory
from rollick.training.requests import load_request


def seconds_per_step(config: Config, seconds: float) -> dict[str, float]:
    """Each job alone on one thread, for a third of `seconds`."""
    assert isinstance(config, DQNConfig)
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    reuse_freed_memory()
    rng, cpu, count = np.random.default_rng(0), torch.device("cpu"), config.actors.envs
    with closing(make_envs(config.env, count)) as envs:
        spec, screens = envs.spec, envs.reset(np.arange(count))
        emulator = _time(lambda: envs.step(rng.integers(spec.action_count, size=count)), seconds)

    agent = Apex(config, spec)
    dqn, policy = agent.trainer(cpu), agent.training_policy(0, cpu)
    policy.load(dqn.snapshot())
    passes = 2 if config.replay.alpha else 1  # a first priority takes another
    inference = passes * _time(lambda: policy.act(screens, {}, rng), seconds)

    size = config.batches_per_fetch * config.learner.batch_size
    seen, ones = select(screens, rng.integers(count, size=size)), np.ones(size, np.float32)
    actions = rng.integers(spec.action_count, size=size)
    sample = to_device(Transitions(seen, actions, ones, ones / 2, seen, ones, {}), cpu)
    update = _time(lambda: [dqn.update(batch, 1e-4) for batch in dqn.prepare(sample)], seconds)
    return {
        "emulator": emulator / count,
        "inference": inference / count,
        "update": update / size * config.replay.samples_per_step,
    }


def describe(costs: dict[str, float]) -> str:
    return "Microseconds a step: " + ", ".join(f"{job} {1e6 * s:,.0f}" for job, s in costs.items())


def _time(job: Callable[[], object], seconds: float) -> float:
    job()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds / 3:
        job()
        calls += 1
    return elapsed / calls


if __name__ == "__main__":
    request = load_request("breakout", parse_overrides(sys.argv[1:]))
    print(describe(seconds_per_step(request.config, seconds=9)))
