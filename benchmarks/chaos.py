"""Kills and freezes a CartPole run's processes at random, and times each recovery.

Usage: python benchmarks/chaos.py [--faults 50] [--seed 0]

Runs follow one another until the faults are used up. Each must end solved, score 475 on fresh
episodes, and have no checkpoint that cannot be read. A recovery is timed from the signal until the
run has played more steps and learnt from them; the evaluator's, until it has given a new score.
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.core.storage.array_files import read_state
from rollick.core.storage.checkpoints import CheckpointStore

STALL_SECONDS = 5
FAULTS_PER_RUN = 17
SETTINGS = (
    "actors.count=2",
    "steps=2e6",
    "recovery.checkpoint_seconds=2",
    f"recovery.stall_seconds={STALL_SECONDS}",
    "recovery.restarts=20",  # faults come faster here than a part can earn its restarts back
    "eval.period_steps=500",
    "eval.episodes=1",
    "eval.clips=0",
)
NAMES = {
    "Rollout": "rollout actor",
    "Evaluator": "the evaluator",
    "Learner": "the learner",
    "Replay": "the replay",
}
ROLLICK = (sys.executable, "-m", "rollick")


class Run:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        # It may not stop as solved while there are faults to come.
        words = ("cartpole", *SETTINGS, "eval.solved_score=null", f"seed={seed}", "--out", folder)
        self.start("train", *words)
        self.wait_for(lambda: self.newest("learner/loss")[0] > 0)

    def start(self, *words: object) -> None:
        command = [*ROLLICK, *map(str, words)]
        self.driver = psutil.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)

    def wait_for(self, condition: Callable[[], object], pause: float = 0.25) -> None:
        deadline = time.monotonic() + 180
        while not condition():
            if self.driver.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the run did not recover:\n{self.log()}")
            time.sleep(pause)

    def log(self) -> str:
        return (self.folder / "train.log").read_text()

    def newest(self, tag: str) -> tuple[int, float]:
        """The step and the time of the tag's last point."""
        files = sorted(self.folder.glob("events.*"))
        if not files:
            return 0, 0.0
        if getattr(self, "_file", None) != files[-1]:
            self._file, self._events = files[-1], EventAccumulator(str(files[-1]))
        if tag not in self._events.Reload().Tags()["scalars"]:
            return 0, 0.0
        point = self._events.Scalars(tag)[-1]
        return point.step, point.wall_time

    def actors(self, kind: str) -> list[psutil.Process]:
        found = []
        for process in self.driver.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                running = process.status() != psutil.STATUS_STOPPED
                if running and "".join(process.cmdline()).startswith(f"ray::{kind}Actor"):
                    found.append(process)
        return found

    def is_saving(self) -> bool:
        return any(name.endswith(".partial") for name in os.listdir(self.folder / "checkpoints"))  # noqa: PTH208

    def check_checkpoints(self) -> None:
        """Only while no driver is writing."""
        for path in self.folder.glob("checkpoints/*.npz"):
            read_state(path)
        checkpoint = CheckpointStore(self.folder / "checkpoints").load()
        if checkpoint is None or checkpoint.notices:
            raise SystemExit(f"an unreadable checkpoint: {checkpoint and checkpoint.notices}")

    def suffer(
        self, kind: str, number: signal.Signals, mid_save: bool, rng: random.Random
    ) -> float:
        """Gives the seconds to recover."""
        if kind != "driver":
            self.wait_for(lambda: len(self.actors(kind)) == (2 if kind == "Rollout" else 1))
        victim = self.driver if kind == "driver" else rng.choice(self.actors(kind))
        notice = f"Restarting {NAMES.get(kind)}"
        notices = self.log().count(notice)
        if mid_save:
            self.wait_for(self.is_saving, pause=0.0005)
        victim.send_signal(number)
        struck = time.time()
        if kind != "driver":
            self.wait_for(lambda: self.log().count(notice) > notices)
        elif number == signal.SIGSTOP:  # nothing watches the driver: it must blame no one on waking
            time.sleep(2 * STALL_SECONDS)
            self.driver.resume()
            struck = time.time()
        else:
            self.driver.wait()
            self.check_checkpoints()
            self.start("resume", self.folder)
        self.await_work(kind)
        return time.time() - struck

    def await_work(self, kind: str) -> None:
        if kind != "driver":  # the others go on, so see that the new process is itself at work
            count = 2 if kind == "Rollout" else 1
            self.wait_for(lambda: sum(map(has_started, self.actors(kind))) == count)
        since, tag = time.time(), "score/eval" if kind == "Evaluator" else "learner/loss"
        self.wait_for(lambda: self.newest(tag)[1] > since)

    def finish(self) -> float:
        """Lets it stop once solved, and gives its score on fresh episodes."""
        self.driver.terminate()
        self.driver.wait()
        self.start("resume", self.folder, "eval.solved_score=475", "eval.episodes=10")
        code = self.driver.wait()
        ending = json.loads((self.folder / "summary.json").read_text())["stop_reason"]
        if (code, ending) != (0, "solved"):
            raise SystemExit(f"the run ended with code {code} as {ending!r}")
        self.check_checkpoints()
        scoring = [*ROLLICK, "eval", str(self.folder), "--episodes", "100", "--json"]
        return json.loads(subprocess.check_output(scoring))["mean_return"]


def has_started(actor: psutil.Process) -> bool:
    """Ray puts the method that an actor is running in its title."""
    with suppress(psutil.NoSuchProcess):
        title = "".join(actor.cmdline())
        loaded = "Replay" in title or any("libtorch" in part.path for part in actor.memory_maps())
        return loaded and not title.rstrip().endswith(".build")
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng, seconds = random.Random(arguments.seed), defaultdict(list)
    kinds = [(kind, n) for kind in (*NAMES, "driver") for n in (signal.SIGKILL, signal.SIGSTOP)]
    faults = (kinds * arguments.faults)[: arguments.faults]
    rng.shuffle(faults)
    for first in range(0, len(faults), FAULTS_PER_RUN):
        with tempfile.TemporaryDirectory() as scratch:
            run = Run(Path(scratch, "run"), seed=arguments.seed + first // FAULTS_PER_RUN)
            try:
                batch, mid_saves = faults[first : first + FAULTS_PER_RUN], 0
                for kind, number in batch:
                    mid_save = rng.random() < 0.4
                    mid_saves += mid_save
                    seconds[kind, number.name].append(run.suffer(kind, number, mid_save, rng))
                score = run.finish()
            finally:
                if run.driver.poll() is None:
                    run.driver.kill()
        print(f"{len(batch)} faults, {mid_saves} during a save: solved, {score:.1f}", flush=True)
        if score < 475:
            raise SystemExit("that is below 475")

    print("| Process | Signal | Faults | Median seconds | Longest |\n|---|---|---|---|---|")
    for (kind, name), times in sorted(seconds.items()):
        median = statistics.median(times)
        print(f"| {kind} | {name} | {len(times)} | {median:.1f} | {max(times):.1f} |")


if __name__ == "__main__":
    main()
