"""The prioritized replay alone, on one thread, beside cpprb's.

Usage: python benchmarks/replay.py [--batch N] [--seconds S]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import cpprb
import numpy as np
from synthetic import SPECS, chunks

from rollick.core.specs import EnvSpec
from rollick.replay.buffer import PrioritizedBuffer
from rollick.training.hardware import reuse_freed_memory

CAPACITIES = (100_000, 1_000_000)
CHUNK, ALPHA, BETA, ROUNDS = 1_000, 0.5, 0.4, 5
RNG = np.random.default_rng(0)

Draw = Callable[[int], object]


def rollick(spec: EnvSpec, capacity: int) -> Draw:
    buffer = PrioritizedBuffer(spec, capacity, capacity + CHUNK, ALPHA, BETA, RNG)
    for chunk in chunks(spec, CHUNK):
        buffer.add(chunk)
        if buffer.added >= capacity:
            return lambda batch: buffer.sample(1, batch)
    raise AssertionError


def peer(spec: EnvSpec, capacity: int) -> Draw:
    """With each frame stored once, as in Rollick."""
    (field,) = spec.fields.values()
    shape = (*field.shape, field.stack) if field.stack else field.shape
    columns = {"obs": {"shape": shape, "dtype": field.dtype}, "act": {}, "rew": {}, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(
        capacity, columns, alpha=ALPHA, next_of="obs", stack_compress="obs" if field.stack else None
    )
    seen, zeros = RNG.integers(256, size=(CHUNK, *shape)).astype(field.dtype), np.zeros(CHUNK)
    for _ in range(capacity // CHUNK):
        priorities = RNG.random(CHUNK)
        buffer.add(obs=seen, next_obs=seen, act=zeros, rew=zeros, done=zeros, priorities=priorities)
    return lambda batch: buffer.sample(batch, BETA)


def samples_per_second(draw: Draw, batch: int, seconds: float) -> float:
    start, drawn = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        draw(batch)
        drawn += batch
    return drawn / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 512])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each rate")
    arguments = parser.parse_args()
    reuse_freed_memory()

    print("| Observations | Batch | Rollick, 100,000 | Rollick, 1,000,000 | cpprb, 100,000 |")
    for name in ("atari", "vector"):
        draws = [rollick(SPECS[name], capacity) for capacity in CAPACITIES]
        draws.append(peer(SPECS[name], CAPACITIES[0]))
        for batch in arguments.batch:
            turns = [  # in turns, so that the machine's own drift falls on all alike
                [samples_per_second(draw, batch, arguments.seconds / ROUNDS) for draw in draws]
                for _ in range(ROUNDS)
            ]
            rates = (f"{statistics.median(rates):,.0f}" for rates in zip(*turns, strict=True))
            print(f"| {name} | {batch} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
