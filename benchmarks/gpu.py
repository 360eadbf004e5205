"""The GPU path, with no Ray: is it right, how fast does it update, and what does it learn?

Usage: python benchmarks/gpu.py [--minutes M] [--seed N] [--keep DIR] [KEY=VALUE ...]
"""

import argparse
import copy
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rollick.agents.dqn import DQN, DQNConfig, DQNTrainer
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import Sample, Transitions
from rollick.learner.loop import Learner
from rollick.learner.pipeline import to_device
from rollick.training.hardware import usable_cores
from rollick.training.parts import WeightBoard
from rollick.training.requests import load_request

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
SPEC = EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, discrete(4))
BATCH, FETCH = 32, 1_024
TIMED_SECONDS = 3
COMPARED_UPDATES = 8  # the first two are eager, and the rest replay a graph
TOLERANCES = {"fp32": 0.01, "bf16": 0.05}  # cuDNN computes fp32 convolutions in TF32


def equal_work(
    source: "Samples", device: torch.device, **changes: Any
) -> tuple[DQNTrainer, Learner]:
    """Give a learner for the 2015 network, which starts from the same weights on any device."""
    settings = {"algo": "dqn", "learner.prefetch_samples": FETCH, "learner.ramp_updates": 4}
    config = load_request("breakout", settings | changes).config
    assert isinstance(config, DQNConfig)
    torch.manual_seed(config.seed)
    agent = DQN(config, SPEC)
    trainer, period = DQNTrainer(config, agent.network(device)), agent.store().broadcast_period
    board, late = WeightBoard(), device == CUDA
    return trainer, Learner(config.learner, trainer, device, source, board, period, read_late=late)


def random_sample(count: int, seed: int) -> Sample:
    rng = np.random.default_rng(seed)
    screens = rng.integers(256, size=(2, count, 4, 84, 84), dtype=np.uint8)
    transitions = Transitions(
        observation={"screen": screens[0]},
        action=rng.integers(SPEC.action_count, size=count),
        reward=rng.random(count, np.float32),
        discount=np.full(count, 0.99, np.float32),
        next_observation={"screen": screens[1]},
        importance=rng.uniform(0.5, 1, count).astype(np.float32),
        extras={},
    )
    return Sample(transitions, ids=np.arange(count))


class Samples:
    """A `BatchSource` of samples that wait in the host's memory."""

    halted = False

    def __init__(self, samples: list[Sample]) -> None:
        self._samples, self.priorities = itertools.cycle(samples), list[Any]()

    def sample(self, wait: bool = True) -> Sample:
        return next(self._samples)

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        self.priorities.append(priorities)


def disagreement(precision: str) -> dict[str, float]:
    """With the CPU in fp32, after the same updates from the same weights: |GPU - CPU| / |CPU|."""
    results = []
    probe = random_sample(BATCH, COMPARED_UPDATES)
    for device, chosen in ((CPU, "fp32"), (CUDA, precision)):
        source = Samples([random_sample(BATCH, seed) for seed in range(COMPARED_UPDATES)])
        dqn, learner = equal_work(source, device, **{"network.precision": chosen})
        for _ in range(COMPARED_UPDATES):
            learner.step()
        learner.snapshot()
        q = dqn.online(dqn.online.inputs(to_device(probe.transitions, device).observation))
        results.append({"TD errors": np.array(source.priorities), "Q": q.numpy(force=True)})
    cpu, gpu = results
    return {k: float(np.linalg.norm(gpu[k] - cpu[k]) / np.linalg.norm(cpu[k])) for k in cpu}


def updates_per_second(work: Callable[[], object], updates_each: int) -> float:
    for _ in range(10):
        work()
    torch.cuda.synchronize()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < TIMED_SECONDS:
        work()
        calls += 1
    torch.cuda.synchronize()
    return calls * updates_each / (time.perf_counter() - start)


def rollick_rate(samples: list[Sample]) -> float:
    _, learner = equal_work(Samples(samples), CUDA)
    with closing(learner):
        return updates_per_second(learner.step, FETCH // BATCH)


def eager_rate(samples: list[Sample]) -> float:
    """The loop of a textbook: upload a batch, update in fp32, and read the priorities back."""
    layers = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    online = nn.Sequential(
        *(each for layer in layers for each in (layer, nn.ReLU())),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, SPEC.action_count)),
    ).to(CUDA)
    target, adam = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 2.5e-4)
    transitions = [sample.transitions for sample in samples]
    batches = itertools.cycle(itertools.product(transitions, range(0, FETCH, BATCH)))

    def update() -> Any:
        s, start = next(batches)
        columns = (s.observation["screen"], s.next_observation["screen"], s.action, s.reward)
        seen, reached, action, reward, discount, importance = (
            torch.from_numpy(column[start : start + BATCH]).to(CUDA)
            for column in (*columns, s.discount, s.importance)
        )
        with torch.no_grad():
            wanted = reward + discount * target(reached / 255).amax(1)
        q = online(seen / 255).gather(1, action[:, None]).squeeze(1)
        adam.zero_grad()
        (importance * nn.functional.huber_loss(q, wanted, reduction="none")).mean().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        adam.step()
        return (wanted - q).detach().abs().cpu()

    return updates_per_second(update, 1)


def train(run: Path, minutes: float, seed: int, settings: list[str]) -> dict[str, Any]:
    words = ["train", "breakout", "learner.device=cuda", "eval.final_episodes=30", *settings]
    words += ["--local", "--minutes", str(minutes), "--seed", str(seed), "--out", str(run)]
    subprocess.run([sys.executable, "-m", "rollick", *words], check=True)
    return json.loads((run / "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8, help="of Breakout; 0 for none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the run folder here")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU")
    print(f"{torch.cuda.get_device_name()}, {usable_cores()} cores, torch {torch.__version__}")

    for precision, tolerance in TOLERANCES.items():
        for name, error in disagreement(precision).items():
            print(f"In {precision}, {name} differ from the CPU's by {error:.2%}", flush=True)
            if not error < tolerance:
                sys.exit(f"that is more than {tolerance:.0%}")

    samples = [random_sample(FETCH, seed) for seed in range(4)]
    eager = eager_rate(samples)
    torch.set_num_threads(1)  # as in a run
    ours = rollick_rate(samples)
    print(f"Updates/s at batch {BATCH}: {ours:,.0f}, eager {eager:,.0f} ({ours / eager:.1f}x)")

    if arguments.minutes:
        with tempfile.TemporaryDirectory() as scratch:
            run = arguments.keep or Path(scratch, "run")
            summary = train(run, arguments.minutes, arguments.seed, arguments.settings)
        speed, score = summary["env_steps"] / summary["training_seconds"], summary["score"]
        print(f"Breakout: {speed:,.0f} steps/s, {score['mean_return']:.1f} over 30 games")


if __name__ == "__main__":
    main()
