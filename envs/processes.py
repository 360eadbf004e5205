"""Runs each copy of a Gymnasium environment in a process of its own, which does not load torch.

The processes are forked from one that has imported Gymnasium, so each starts in milliseconds. The
user's code is imported after the fork, since a simulator's threads would not survive one.
"""

import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

import psutil

from ..core import clock
from ..core.config.settings import EnvConfig
from ..core.errors import DiedError, StalledError
from ..core.seeds import seed_globals
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, EnvStep, concatenate
from ..core.user_code import pack_user_code, unpack_user_code
from ..core.watchdog import Watchdog
from .gym_batch import SEVERAL_COPIES, GymBatch

_CLOSING_SECONDS = 4
_POLL_SECONDS = 0.25

LostError = DiedError | StalledError


class EnvProcess:
    """Sends requests to one copy's process. It answers them in order."""

    pid: int

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def send(self, method: str, *arguments: Any) -> None:
        self.method, self.sent_at = method, clock.now()
        with suppress(OSError):  # `receive` says why the process has gone
            self.pipe.send((method, arguments))

    def receive(self) -> Any:
        try:
            with Watchdog(f"an environment's {self.method}"):
                answer = self.pipe.recv()
        except (EOFError, OSError):
            raise DiedError(f"an environment's process ended in its {self.method}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


class ProcessBatch:
    """Steps its copies at the same time: all together as an `EnvBatch`, or each at its own pace."""

    spec: EnvSpec

    def __init__(self, config: EnvConfig, count: int) -> None:
        self._setup, self.copies = (pack_user_code(), config), list[EnvProcess]()
        self._control, theirs = socket.socketpair()
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with theirs:
            self._fork_server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env={"OMP_NUM_THREADS": "1"} | os.environ | paths,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that Ctrl-C leaves the copies to be closed in order
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output may be for JSON
            )
        with ExitStack() as if_it_fails:
            if_it_fails.callback(self.close)
            self.grow_to(count)
            if_it_fails.pop_all()

    def grow_to(self, count: int) -> None:
        self.copies += (new := [self._fork() for _ in range(len(self.copies), count)])
        for copy in new:
            self._await_constructor(copy)

    def replace(self, place: int) -> None:
        """End a copy that has crashed or hangs, with all that it started, and make another."""
        old = self.copies[place]
        with suppress(ProcessLookupError):
            os.killpg(old.pid, signal.SIGKILL)  # its id is not reused until the batch is closed
        with suppress(EOFError, OSError), old.pipe:
            while old.pipe.poll(_CLOSING_SECONDS):  # it holds its `env_index` until it has gone
                old.pipe.recv()
        self.copies[place] = self._fork()
        self._await_constructor(self.copies[place])

    def reset(self, seeds: Array, places: Iterable[int] | None = None) -> Arrays:
        observations: list[Arrays] = self._call_each("reset", seeds, places)
        return concatenate(observations)

    def step(self, actions: Array, places: Iterable[int] | None = None) -> EnvStep:
        steps: list[EnvStep] = self._call_each("step", actions, places)
        return concatenate(steps)

    def answers(self, stall_seconds: float, block: bool) -> dict[int, EnvStep | LostError]:
        """Give the steps that have ended or never will, by place. Each copy must be in one."""
        ready = set(wait([copy.pipe for copy in self.copies], _POLL_SECONDS * block))
        answers: dict[int, EnvStep | LostError] = {}
        overdue = clock.now() - stall_seconds
        for place, copy in enumerate(self.copies):
            if copy.pipe in ready:
                try:
                    answers[place] = copy.receive()
                except DiedError as error:
                    answers[place] = error
            elif copy.sent_at < overdue:
                limit = f"{stall_seconds:g} s (recovery.stall_seconds)"
                answers[place] = StalledError(f"an environment's step took more than {limit}")
        return answers

    def close(self) -> None:
        for copy in self.copies:
            copy.pipe.close()
        self._control.close()
        self._fork_server.wait()

    def _fork(self) -> EnvProcess:
        ours, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        # The run has seeded `random`, and a constructor may draw from the global generators.
        (copy := EnvProcess(ours)).send("constructor", *self._setup, random.getrandbits(32))
        return copy

    def _await_constructor(self, copy: EnvProcess) -> None:
        try:
            copy.pid, self.spec = copy.receive()
        except Exception as error:
            error.add_note(SEVERAL_COPIES)
            raise

    def _call_each(self, method: str, rows: Array, places: Iterable[int] | None) -> list[Any]:
        copies = self.copies if places is None else [self.copies[place] for place in places]
        for copy, row in zip(copies, rows[:, None], strict=True):
            copy.send(method, row)
        return [copy.receive() for copy in copies]


def _serve_forks(control: socket.socket) -> None:
    """Fork for each pipe that comes. Once the owner has closed or died, end every copy."""
    children = []
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if (child := os.fork()) == 0:
            control.close()
            _serve_copy(Connection(descriptors[0]))
        os.close(descriptors[0])
        children.append(child)
    deadline = time.monotonic() + _CLOSING_SECONDS
    for child in children:
        while (
            psutil.Process(child).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        with suppress(ProcessLookupError):  # the group holds anything that the copy started
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _serve_copy(pipe: Connection) -> NoReturn:
    os.setpgid(0, 0)
    os.set_inheritable(pipe.fileno(), False)  # or a simulator's child would hide this one's death
    with ExitStack() as cleanup:

        def constructor(user_code: bytes, config: EnvConfig, seed: int) -> tuple[int, EnvSpec]:
            unpack_user_code(user_code)
            seed_globals(seed)
            batch = cleanup.enter_context(closing(GymBatch(config, 1)))
            methods.update(reset=batch.reset, step=batch.step)
            return os.getpid(), batch.spec

        methods: dict[str, Callable[..., Any]] = {"constructor": constructor}
        with suppress(EOFError, OSError):  # the owner has closed the pipe
            while True:
                method, arguments = pipe.recv()
                try:
                    answer = methods[method](*arguments)
                except Exception as error:
                    answer = _portable(error)
                pipe.send(answer)
    sys.exit()


def _portable(error: Exception) -> Exception:
    """Give an error that another process can unpickle, with its traceback as a note."""
    report = "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(report)
    return error


if __name__ == "__main__":
    _serve_forks(socket.socket(fileno=int(sys.argv[1])))
