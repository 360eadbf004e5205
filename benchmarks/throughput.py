"""Breakout at equal work: Rollick, its peers and the machine's ceiling in turn, on the same cores.

Usage: python benchmarks/throughput.py [--seconds S] [--only NAME ...]
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import peers
from equal_work import CAPACITY, SAMPLES_PER_STEP, Result, Stopwatch, request_for
from rich.console import Console
from rich.table import Table

from rollick.training.hardware import usable_cores


def rollick(watch: Stopwatch, **changes: Any) -> Result:
    from rollick.cluster.launch import ray_backend
    from rollick.core import clock
    from rollick.envs.probe import probe
    from rollick.replay.prioritized import Replay
    from rollick.training.coordinator import Coordinator

    request = request_for(**changes)
    with ray_backend(None, request, probe(request.config.env), clock.now()) as backend:
        parts = Coordinator(backend)
        parts.start()
        steps = updates = 0
        while watch.running(steps, updates):
            report = parts.advance()
            steps, updates = report.status.env_steps, report.counts.updates
    replay = parts.plan.agent.store().build(parts.plan.budget)
    assert isinstance(replay, Replay)
    return watch.result(replay.buffer.nbytes / CAPACITY)


def ceiling(watch: Stopwatch, **changes: Any) -> Result:
    from ceiling import describe, seconds_per_step

    costs = seconds_per_step(request_for(**changes).config, watch.seconds)
    print(describe(costs))
    return Result(usable_cores() / sum(costs.values()), SAMPLES_PER_STEP, math.nan)


FP32 = {"network.precision": "fp32"}
CONTESTANTS: dict[str, Callable[[Stopwatch], Result]] = {
    "rollick": rollick,
    "ceiling": ceiling,
    "rollick-fp32": partial(rollick, **FP32),
    "ceiling-fp32": partial(ceiling, **FP32),
    "stable-baselines3": peers.stable_baselines3,
    "torchrl": peers.torchrl,
    "rllib": peers.rllib,
}
YARDSTICKS = ("stable-baselines3", "torchrl", "rllib", "ceiling")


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

    others = [name for name in YARDSTICKS if name in results]
    table = Table("", "steps/s", "samples/step", "bytes/transition", *(f"x {p}" for p in others))
    for name, (speed, ratio, size) in results.items():
        multiples = (f"{speed / results[peer].steps_per_second:.2f}" for peer in others)
        table.add_row(name, f"{speed:.0f}", f"{ratio:.2f}", f"{size:,.0f}", *multiples)
    Console(width=130).print(table)


if __name__ == "__main__":
    main()
