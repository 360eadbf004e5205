"""Trains once for each seed with the real command, and scores each run on fresh episodes.

Usage: python benchmarks/learning.py --seeds 0 1 2 --episodes 100 -- cartpole --actors 2
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def rollick(*words: object) -> str:
    command = [sys.executable, "-m", "rollick", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    parser.add_argument("train", nargs="+", help="arguments for `rollick train`")
    arguments = parser.parse_args()

    print("| Seed | Ending | Steps | Seconds | Mean return |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            run, start = Path(arguments.keep or scratch, f"seed-{seed}"), time.monotonic()
            rollick("train", *arguments.train, "--seed", seed, "--out", run)
            seconds = time.monotonic() - start
            summary = json.loads((run / "summary.json").read_text())
            scoring = ("--episodes", arguments.episodes, "--seed", 1000 + seed, "--json")
            score = json.loads(rollick("eval", run, *scoring))
            print(
                f"| {seed} | {summary['stop_reason']} | {summary['env_steps']:,} | {seconds:.0f} "
                f"| {score['mean_return']:.2f} ± {score['standard_error']:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
