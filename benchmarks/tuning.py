"""The steps that a warm start and a search save. Neither needs a quiet machine.

Usage: python benchmarks/tuning.py warm-start|search [--seeds N ...]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from simulators import ROLLICK, ours, row

DOOR_KEY = ("env.wrappers=[minigrid.wrappers:ImgObsWrapper]", "eval.solved_score=0.9", "--local")
DOOR_KEY += ("eval.clips=0", "learner.threads=1", "--steps", 200_000)
POOR = ("Acrobot-v1", "learner.learning_rate=1e-5", "gamma=0.5")
GRID = {"learner.learning_rate": [1e-5, 1e-4, 1e-3, 1e-2], "gamma": [0.5, 0.9, 0.99, 0.999]}
STEPS, TRIALS = 40_000, 8


def described(summary: dict) -> str:
    return f"{summary['env_steps']:,}" + " (unsolved)" * (summary["stop_reason"] != "solved")


def warm_start(scratch: Path, seeds: list[int]) -> None:
    row("Seed", "Steps on 5x5", "Then on 6x6", "On 6x6 afresh")
    for seed in seeds:
        small, cells = scratch / f"{seed}-0", []
        for size, words in (("5x5", ()), ("6x6", ("--init", small)), ("6x6", ())):
            target, run = f"minigrid:MiniGrid-DoorKey-{size}-v0", scratch / f"{seed}-{len(cells)}"
            cells.append(described(ours(run, target, *DOOR_KEY, *words, "--seed", seed)[0]))
        row(seed, *cells)


def search(scratch: Path, seeds: list[int]) -> None:
    words = [f"--search={key}={values}" for key, values in GRID.items()]
    words += [f"--steps={STEPS}", f"--trials={TRIALS}", f"--out={scratch / 'search'}"]
    subprocess.run([*ROLLICK, "tune", *POOR, *words], check=True)
    steps = sum(json.loads(file.read_text())["steps"] for file in scratch.glob("*/trials/*/*.json"))
    row("Steps of the trials", f"{steps:,}", f"{steps / (16 * STEPS):.0%} of the full grid")
    for seed in seeds:
        best = scratch / "search/best.yaml"
        row(
            f"Seed {seed}", described(ours(scratch / str(seed), best, "--local", "--seed", seed)[0])
        )


def main() -> None:
    races = {"warm-start": warm_start, "search": search}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=races)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        races[arguments.race](Path(scratch), arguments.seeds)


if __name__ == "__main__":
    main()
