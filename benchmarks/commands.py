"""Times every command and API call that a user waits for, on a small and a large run.

Usage: python benchmarks/commands.py [--parts runs|cluster ...]

The runs train for very few steps, so that their time is that of starting and ending.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from simulators import ROLLICK, row

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/support"))

from helpers import status_of, wait_until
from plain_cluster import plain_cluster

STEPS = {"cartpole": 1_100, "breakout": 10_500}  # each is just past the warm-up
LOAD = "import rollick, sys; rollick.load(sys.argv[1])"


def timed(*words: object, program: tuple = ROLLICK, **options) -> str:
    began = time.monotonic()
    subprocess.run([*program, *map(str, words)], check=True, stdout=sys.stderr, **options)
    return f"{time.monotonic() - began:.1f} s"


def act_time(run: Path) -> str:
    import rollick

    policy = rollick.load(run)
    observation = policy.spaces.space.sample()
    return f"{min(timeit.repeat(lambda: policy.act(observation), number=200)) * 5e3:.0f} µs"


def on_a_run(target: str, scratch: Path) -> Iterator[tuple[str, str]]:
    run, steps = scratch / target, STEPS[target]
    yield "`--help`", timed("--help")
    yield "`config`", timed("config", target)
    yield "`train --local`", timed("train", target, "--steps", steps, "--local", "--out", run)
    yield "`train`", timed("train", target, "--steps", steps, "--out", f"{run}-on-ray")
    yield "`resume --local`", timed("resume", run, "--steps", steps + 100, "--local")
    yield "`eval`", timed("eval", run)
    yield "`play`", timed("play", run, "--to", f"{run}.gif")
    yield "`export`", timed("export", run, "--to", f"{run}.onnx")
    yield "`compare`, of two runs", timed("compare", run, f"{run}-on-ray", "--out", f"{run}-report")
    yield "`runs FOLDER`", timed("runs", scratch)
    yield "`rollick.load`, with its imports", timed("-c", LOAD, run, program=(sys.executable,))
    yield "`policy.act`", act_time(run)


def runs(scratch: Path) -> None:
    row("", *STEPS)
    columns = [dict(on_a_run(target, scratch)) for target in STEPS]
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def cluster(scratch: Path) -> None:
    (project := scratch / "project").mkdir()
    (head := scratch / "head").mkdir()
    with plain_cluster(head) as ray:
        client = {"env": os.environ | ray.client, "cwd": project}
        row("`runs`, on an idle cluster", timed("runs", **client))
        endless = ("cartpole", "eval.solved_score=null", "--steps", "1e9", "--out", "endless")
        row("`submit`", timed("submit", *endless, **client))
        wait_until(lambda: status_of(ray.runs / "endless").get("env_steps"), 120)
        row("`runs`, on a busy one", timed("runs", **client))
        row("`stop`, until the run has saved", timed("stop", "endless", **client))


def main() -> None:
    parts = {"runs": runs, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))


if __name__ == "__main__":
    main()
