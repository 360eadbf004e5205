"""One live run on the Compose stack, as workers are added, and then as they and copies are killed.

Usage, as root beside a Docker engine: python benchmarks/workers.py [--workers N ...] [--faults N]

Each container can step the simulator 100 times a second, so the speed should follow the workers.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests/support"))

from compose import Stack  # noqa: E402
from helpers import checkpoint_of, status_of, summary_of, wait_until  # noqa: E402

MEASURED_SECONDS = 20
KILL_A_COPY = """
import psutil
copies = [p for p in psutil.process_iter() if "rollick.envs.processes" in p.cmdline()]
min((p for p in copies if p.parent() in copies), key=psutil.Process.create_time).kill()
"""


class Run:
    def __init__(self, stack: Stack) -> None:
        self.stack, self.folder = stack, stack.volume("runs") / "scaling"
        wait_until(lambda: status_of(self.folder.with_name("demo")).get("state") == "finished", 300)
        self.rollick("submit", "slow_envs.py:OneCoreEach", "--minutes", "60", "--out", "scaling")
        self.await_steps()

    def rollick(self, *words: str) -> None:
        command = [sys.executable, "-m", "rollick", *words]
        variables = os.environ | self.stack.client_environment()
        subprocess.run(command, cwd=HERE, env=variables, check=True, stdout=sys.stderr)

    def steps(self) -> int:
        return status_of(self.folder).get("env_steps", 0)

    def await_steps(self) -> None:
        before = self.steps()
        wait_until(lambda: self.steps() > before + 300, 180)

    def scale_to(self, workers: int) -> float:
        """Give the seconds from the start of the workers until each runs the simulator."""
        began = time.monotonic()
        self.stack.compose("up", "--detach", "--scale", f"worker={workers}")
        for worker in self.stack["worker"]:
            wait_until(lambda w=worker: not w.run("ls", "/tmp/one-core-each").returncode, 300, 2)
        return time.monotonic() - began

    def speed(self) -> float:
        time.sleep(MEASURED_SECONDS / 3)  # until the last actors' first chunks have come
        before = status_of(self.folder)
        time.sleep(MEASURED_SECONDS)
        after = status_of(self.folder)
        steps, seconds = (after[key] - before[key] for key in ("env_steps", "training_seconds"))
        return steps / seconds

    def suffer(self, rng: random.Random, workers: int, whole: bool) -> None:
        """Kill a worker or one of its copies, while the last one's replacement is joining."""
        worker = rng.choice(self.stack["worker"])
        if whole:
            worker.remove()
        else:
            worker.run("python", "-c", KILL_A_COPY).check_returncode()
        self.stack.compose("up", "--detach", "--scale", f"worker={workers}")
        self.await_steps()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--faults", type=int, default=8)
    arguments = parser.parse_args()
    with closing(Stack()) as stack:
        stack.up(workers=arguments.workers[0])
        run, first = Run(stack), None
        print("| Workers | Seconds until all are used | Steps/s | Share of linear |")
        for workers in arguments.workers:
            seconds, rate = run.scale_to(workers), run.speed()
            first = first or rate / workers
            share = rate / workers / first
            print(f"| {workers} | {seconds:.0f} | {rate:.0f} | {share:.0%} |", flush=True)
        rng = random.Random(0)
        stack.up(workers=3)
        for fault in range(arguments.faults):
            run.suffer(rng, 3, whole=fault % 2 == 1)
        run.rollick("stop", "scaling")
        log = (run.folder / "train.log").read_text()
        print(log, file=sys.stderr)
        saved = checkpoint_of(run.folder).state["store"]["steps"]
        assert saved == summary_of(run.folder)["env_steps"]
        for notice in ("Restarting a copy", "a worker has left", "Moving the run"):
            print(f"{notice}: {log.count(notice)} times")


if __name__ == "__main__":
    main()
