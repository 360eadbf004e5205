"""What tests in several folders share."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.actors.adders import NStepAdder
from rollick.cluster.launch import local_backend, resume, train
from rollick.core.config.loading import parse_overrides
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.storage.array_files import read_state, write_state
from rollick.core.storage.checkpoints import CheckpointStore
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Chunk
from rollick.training.coordinator import Coordinator
from rollick.training.requests import load_request
from rollick.training.resuming import resumption
from rollick.training.supervisor import Supervisor

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parent.parent
NUMBER_SPEC = EnvSpec({"state": Field((1,), "float32")}, discrete(2))


def request_for(target, *overrides):
    return load_request(target, parse_overrides(overrides))


def config_for(target, *overrides):
    return request_for(target, *overrides).config


def numbered_chunk(first, priorities, source=0):
    """Transition i goes from the observation [i] to [i + 0.5], and pays i."""
    count = len(priorities)
    numbers = np.arange(first, first + count)
    frames = np.column_stack([numbers, numbers + 0.5]).reshape(-1, 1).astype(np.float32)
    columns = {
        "observation": 2 * numbers[:, None],
        "next_observation": 2 * numbers[:, None] + 1,
        "action": np.zeros(count, int),
        "reward": numbers.astype(float),
        "discount": np.ones(count),
    }
    priority = np.array(priorities, float)
    return Chunk(source, 0, columns, priority, {"state": frames}, 2 * first, 2 * (first + count))


class Player:
    """Drives a batch of environments through an adder, with no policy."""

    def __init__(self, envs, count, source=0, n_step=3, gamma=0.5, *overrides):
        self.envs, self.count = envs, count
        config = config_for("CartPole-v1", f"n_step={n_step}", f"gamma={gamma}", *overrides)
        self.adder = NStepAdder(source, config, envs.spec, self._td_errors)
        self.rng = np.random.default_rng(source)
        self.first = envs.reset(np.arange(count) + 100 * source)
        self.adder.begin(self.first)
        self.steps = []

    def chunk(self, rounds, value=0.0, bootstrap=0.0):
        for _ in range(rounds):
            actions = self.rng.integers(self.envs.spec.action_count, size=self.count)
            self.steps.append(self.envs.step(actions))
            self.adder.add(actions, {"value": np.full(self.count, value)}, self.steps[-1])
        self.bootstrap = bootstrap
        return self.adder.flush(version=0)

    def _td_errors(self, columns, _):
        return np.abs(columns["reward"] + columns["discount"] * self.bootstrap - columns["value"])


def train_locally(request, path, stop_at=None):
    """Gives the summary. With `stop_at`, the run is interrupted at that step."""
    usual = Supervisor._reason_to_stop

    def reason(supervisor):
        is_there = stop_at and supervisor._reporter.status.env_steps >= stop_at
        return "interrupted" if is_there else usual(supervisor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Supervisor, "_reason_to_stop", reason)
        return train(request, path, local=True).summary


def resume_locally(path, *words):
    return resume(path, parse_overrides(words), local=True).summary


@contextmanager
def reopened(path, *words):
    """Gives the coordinator of a run's parts, as they are when it is resumed."""
    overrides = parse_overrides(words)
    request, spec, checkpoint = resumption(RunFolder(path), checkpoint_of(path), overrides, 0)
    with local_backend(request, spec, 0) as backend:
        (parts := Coordinator(backend)).start(checkpoint)
        yield parts


def through_a_file(state):
    with tempfile.TemporaryDirectory() as folder:
        write_state(Path(folder, "state.npz"), state)
        return read_state(Path(folder, "state.npz"))


def copy_buffer(source, target):
    for name, ring in source.rings.items():
        for segment in ring.segments(0, full_only=False):
            target.rings[name].load(segment)
    target.restore(through_a_file(source.state()))
    return target


def checkpoint_of(run):
    return CheckpointStore(run / "checkpoints").load()


def saved_steps(run):
    """Of the newest checkpoint, without opening it: a live run may be deleting others."""
    return max((int(path.stem) for path in run.glob("checkpoints/*.npz")), default=-1)


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def scalars_of(run):
    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)


class Command:
    """`rollick`, in a session of its own, so that all its descendants can be found."""

    def __init__(self, words, folder, env=None, program=(sys.executable, "-m", "rollick")):
        self._logs = Path(tempfile.mkdtemp(dir=folder, prefix="output-"))
        with (self._logs / "out").open("w") as out, (self._logs / "err").open("w") as err:
            self.process = subprocess.Popen(
                [*program, *map(str, words)],
                cwd=folder,
                env=os.environ | (env or {}),
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # undoes `nohup`
            )

    @property
    def out(self):
        return (self._logs / "out").read_text()

    @property
    def err(self):
        return (self._logs / "err").read_text()

    def ends_with(self, code):
        assert self.process.wait() == code, self.out + self.err
        return self

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.out + self.err

    def wait_for_output(self, text):
        self.wait_for(lambda: text in self.out)

    def wait_for_steps(self):
        self.wait_for(lambda: re.search(r"[1-9][\d,]* steps \|", self.out))

    def actors(self, kind):
        """The processes of the Ray actors `Rollout`, `Evaluator`, `Learner` or `Replay`."""
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if "".join(process.cmdline()).startswith(f"ray::{kind}Actor"):
                    found.append(process)
        return found

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                alive = process.status() != psutil.STATUS_ZOMBIE
                if alive and os.getsid(process.pid) == self.process.pid:
                    found.append(process)
        return found

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def with_fault(function, fault):
    """The environment in which `module:function` will `raise`, `die`, or first sleep so long."""
    return {"PYTHONPATH": f"{SUPPORT / 'faulty'}:{SUPPORT}:{ROOT}", "FAULTY": f"{function} {fault}"}


def status_of(run):
    """Empty until the run has one."""
    path = run / "status.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_project(folder, step_seconds=0.0):
    """A user's environment, in two files that only their own machine has."""
    (folder / "pace.py").write_text(f"SECONDS = {step_seconds}\n")
    (folder / "corridor.py").write_text(
        "import time\n"
        "import gymnasium\n"
        "from pace import SECONDS\n"
        "class Corridor(gymnasium.Env):\n"
        "    observation_space = gymnasium.spaces.Discrete(6)\n"
        "    action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, *, seed=None, options=None):\n"
        "        self.place = 0\n"
        "        return 0, {}\n"
        "    def step(self, action):\n"
        "        time.sleep(SECONDS)\n"
        "        self.place += 1\n"
        "        return self.place, float(action), self.place == 5, False, {}\n"
        "gymnasium.register('Corridor-v0', Corridor)\n"
    )
