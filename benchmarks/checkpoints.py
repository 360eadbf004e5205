"""What checkpoints cost on Breakout with a full replay: time, memory and disk.

Usage: python benchmarks/checkpoints.py [--capacity N] [--rounds N] [--watch MINUTES]

The replay is filled by real play with no learning. Then the run is resumed on Ray, and trains in
alternate spells with and without saving. `--watch` follows the memory of a plain `rollick resume`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from rollick.cluster.launch import ray_backend
from rollick.core import clock
from rollick.core.config.loading import settings_of
from rollick.core.storage.checkpoints import CheckpointStore
from rollick.core.storage.run_folder import RunFolder
from rollick.training.checkpointer import Checkpointer
from rollick.training.coordinator import Coordinator
from rollick.training.requests import load_request
from rollick.training.resuming import resumption

MIB = 2**20
SPELL_SECONDS = 60  # the default period, so a spell of saving has one checkpoint
ROLLICK = (sys.executable, "-m", "rollick")


def memory_of(root: psutil.Process) -> int:
    """Of a process and all its descendants, with pages that they share counted once."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


class PeakMemory(threading.Thread):
    """The most memory that the machine has lost since the start, sampled 50 times a second."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.reset()
        self.start()

    @staticmethod
    def now() -> int:
        lines = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
        return 1024 * (int(lines["AnonPages:"]) + int(lines["Shmem:"]))

    def reset(self) -> None:
        self.peak = self.now()

    def run(self) -> None:
        while True:
            self.peak = max(self.peak, self.now())
            time.sleep(0.02)


def fill(folder: Path, capacity: int) -> None:
    sizes = (f"{key}={capacity}" for key in ("steps", "replay.capacity", "replay.warmup_steps"))
    quick = ("replay.alpha=0", "exploration.decay_share=1", "exploration.base=1")
    unscored = ("eval.period_steps=1e9", "eval.final_episodes=1", "eval.max_episode_steps=9")
    heaviest = ("env.screen_size=84", "network.hidden=[512]", "learner.double=true")
    learner = ("learner.batch_size=128", "learner.prefetch_samples=256")
    # A large replay takes so many steps to fill that it would get a long run's defaults.
    short_run = ("learner.muon=false", "learner.averaging_share=0", "n_step_decay_share=0")
    settings = (*sizes, *heaviest, *learner, *short_run, *quick, *unscored)
    words = ("breakout", *settings, "--actors", "2", "--out", str(folder))
    subprocess.run([*ROLLICK, "train", *words], check=True, stdout=subprocess.DEVNULL)


def spell(
    parts: Coordinator, checkpointer: Checkpointer | None, seconds: float = SPELL_SECONDS
) -> float:
    """Steps a second."""
    first, start = parts.advance().status.env_steps, time.monotonic()
    if checkpointer:
        capture = checkpointer.capture()
        state = {"learner": capture.learner, "store": capture.store.state}
        checkpointer.commit(capture.store.status.env_steps, state)
        del capture, state
    while time.monotonic() - start < seconds:
        if checkpointer:
            checkpointer.keep_up()
        last = parts.advance().status.env_steps
    return (last - first) / (time.monotonic() - start)


def measure(run: RunFolder, rounds: int) -> None:
    watcher, start, overrides = PeakMemory(), clock.now(), LEARNING | {"steps": 10**9}
    request, spec, checkpoint = resumption(run, run.checkpoints().load(), overrides, start)
    assert checkpoint is not None
    with (
        ray_backend(None, request, spec, start) as backend,
        tempfile.TemporaryDirectory(dir=run.path.parent) as scratch,
        ExitStack() as cleanup,
    ):
        parts, store = Coordinator(backend), CheckpointStore(Path(scratch))
        checkpointer = cleanup.enter_context(
            closing(Checkpointer(parts, store, checkpoint, SPELL_SECONDS))
        )
        parts.start(checkpoint)
        parts.published()
        print(f"Loaded {parts.advance().status.size:,} in {clock.now() - start:.0f} s")
        loading_peak = watcher.peak
        spell(parts, None, 10)
        watcher.reset()
        plain = [spell(parts, None)]
        usual_peak = watcher.peak
        # A spell of saving also writes the frames of the spell before it: twice the usual work.
        saving = [spell(parts, checkpointer)]
        for _ in range(rounds - 1):
            plain.append(spell(parts, None))
            saving.append(spell(parts, checkpointer))
        replay = parts.plan.agent.store().nbytes
    for name, peak in (("Loading", loading_peak), ("Saving", watcher.peak)):
        extra = peak - usual_peak
        print(f"{name}: {extra / MIB:+.0f} MiB over training, {extra / replay:+.1%} of the replay")
    cost = 1 - statistics.fmean(saving) / statistics.fmean(plain)
    print(f"Steps/s without: {[round(x) for x in plain]}, with: {[round(x) for x in saving]}")
    print(f"Checkpoints cost {cost:.1%} of the throughput")


def watch(folder: Path, minutes: float) -> None:
    words = [f"{key}={json.dumps(value)}" for key, value in LEARNING.items()]
    command = [*ROLLICK, "resume", str(folder), *words, "--minutes", str(minutes)]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    for tenth in range(1, 11):
        time.sleep(max(0, driver.create_time() + 6 * minutes * tenth - 2 - time.time()))
        sizes = (
            f"{memory_of(driver) / MIB:,.0f} MiB of memory, {disk_of(folder) / MIB:,.0f} of disk"
        )
        print(f"After {minutes * tenth / 10:g} minutes: {sizes}", flush=True)
    if driver.wait():
        raise SystemExit("the run failed")


def disk_of(folder: Path) -> int:
    return 1024 * int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0])


LEARNING = {"actors.count": 1} | {  # the preset's own values, where `fill` changed them
    key: settings_of(load_request("breakout", {}).config)[key]
    for key in (
        *("replay.alpha", "exploration.base", "exploration.decay_share"),
        *("eval.period_steps", "eval.max_episode_steps"),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="pairs of one-minute spells")
    parser.add_argument("--watch", type=float, metavar="MINUTES")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        fill(folder, arguments.capacity)
        print(f"On disk: {disk_of(folder) / MIB:,.0f} MiB", flush=True)
        if arguments.watch:
            watch(folder, arguments.watch)
        else:
            measure(RunFolder.open(folder), arguments.rounds)


if __name__ == "__main__":
    main()
