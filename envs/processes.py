"""Runs each copy of a Gymnasium environment in a process of its own, which does not load torch.

The processes are forked from one that has imported Gymnasium, so each starts in milliseconds. The
user's code is imported after the fork, since a simulator's threads would not survive one.
"""

import os
import pickle
import random
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, NoReturn

import numpy as np
import psutil

from ..core import clock
from ..core.config.settings import EnvConfig, RecoveryConfig
from ..core.episode_info import metrics_in
from ..core.errors import DiedError, StalledError
from ..core.seeds import seed_globals
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, EnvCall, EnvStep, concatenate, objects
from ..core.user_code import pack_user_code, unpack_user_code
from ..core.watchdog import Watchdog
from .gym_batch import SEVERAL_COPIES, GymBatch

_CLOSING_SECONDS = 4
_POLL_SECONDS = 0.25
_PID_BYTES = 4


def _print_fault(fault: Exception) -> None:
    print(f"Restarting a copy of the environment: {fault}", file=sys.stderr)


class CopyRecovery(NamedTuple):
    """Says when a copy's process is replaced, and who hears of it."""

    limits: RecoveryConfig = RecoveryConfig()
    report: Callable[[Exception], None] = _print_fault


class EnvProcess:
    """Sends requests to one copy's process. It answers them in order."""

    def __init__(self, pipe: Connection, pid: int) -> None:
        self.pipe, self.pid = pipe, pid
        self.unanswered = deque[str]()
        self.busy_since = 0.0
        self.observation: Arrays | None = None
        self.losses = 0
        """Counts the crashes and hangs in its place since an episode was last finished there."""

    def send(self, method: str, *arguments: Any) -> None:
        if not self.unanswered:
            self.busy_since = clock.now()
        self.unanswered.append(method)
        self.tell(method, *arguments)

    def tell(self, method: str, *arguments: Any) -> None:
        """Send without counting on an answer."""
        with suppress(OSError):  # `receive` says why the process has gone
            self.pipe.send_bytes(pickle.dumps((method, arguments)))

    def receive(self) -> Any:
        method = self.unanswered.popleft() if self.unanswered else "idle time"
        try:
            answer = self.pipe.recv()
        except (EOFError, OSError):
            raise DiedError(f"an environment's process ended in its {method}") from None
        self.busy_since = clock.now()
        if isinstance(answer, Exception):
            raise answer
        return answer


class ProcessBatch:
    """Steps its copies at the same time: all together as an `EnvBatch`, or each at its own pace.

    A copy that crashes or hangs is replaced. Its answer is then a skipped step, as that to a reset
    is, so whoever plays it only sees a new episode begin.
    """

    spec: EnvSpec

    def __init__(self, config: EnvConfig, count: int, recovery: CopyRecovery | None = None) -> None:
        self._setup, self.copies = (pack_user_code(), config), list[EnvProcess]()
        self._calls: list[EnvCall] = []
        self._recovery, self._checked_at = recovery or CopyRecovery(), 0.0
        self._poller, self._places = select.poll(), dict[int, int]()  # by the pipes' descriptors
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
        self.copies += (new := [self._fork(place) for place in range(len(self.copies), count)])
        for copy in new:
            try:
                with Watchdog("making an environment"):
                    self.spec = copy.receive()
            except Exception as error:
                error.add_note(SEVERAL_COPIES)
                raise

    def reset(self, seeds: Array, places: Sequence[int] | None = None) -> Arrays:
        return self._call_each("reset", seeds, places).observation

    def step(self, actions: Array, places: Sequence[int] | None = None) -> EnvStep:
        return self._call_each("step", actions, places)

    def call(self, call: EnvCall) -> None:
        self._calls.append(call)
        for copy in self.copies:
            copy.tell("call", [call])

    def send(self, method: str, rows: Array, places: Sequence[int]) -> None:
        """Have some copies `reset` with these seeds, or `step` with these actions."""
        for place, row in zip(places, rows.tolist(), strict=True):
            self.copies[place].send(method, row)

    def answers(self, block: bool = True) -> dict[int, EnvStep]:
        """Give the steps that have ended, by place. Only a copy's latest request is answered."""
        answers = {}
        for descriptor, _ in self._poller.poll(1000 * _POLL_SECONDS * block):
            copy = self.copies[place := self._places[descriptor]]
            try:
                answer = copy.receive()
            except DiedError as error:
                self._replace(place, error)
                continue
            if copy.unanswered:
                continue
            if isinstance(answer, dict):
                step = EnvStep.beginning(copy.observation or answer, answer)
            else:
                step = _unpacked(answer, self.spec)
                copy.losses = 0 if copy.losses and step.ended[0] else copy.losses
            answers[place], copy.observation = step, step.observation
        if clock.now() - self._checked_at >= _POLL_SECONDS:
            self._replace_the_hung()
        return answers

    def close(self) -> None:
        for copy in self.copies:
            copy.pipe.close()
        self._control.close()
        self._fork_server.wait()

    def _call_each(self, method: str, rows: Array, places: Sequence[int] | None) -> EnvStep:
        places = range(len(self.copies)) if places is None else places
        self.send(method, rows, places)
        answers: dict[int, EnvStep] = {}
        while any(self.copies[place].unanswered for place in places):
            answers |= self.answers()
        return concatenate([answers[place] for place in places])

    def _fork(self, place: int) -> EnvProcess:
        ours, theirs = Pipe()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        if not (pid := int.from_bytes(self._control.recv(_PID_BYTES))):
            raise DiedError("the process that starts the environment's copies has ended")
        self._poller.register(ours, select.POLLIN)
        self._places[ours.fileno()] = place
        # The run has seeded `random`, and a constructor may draw from the global generators.
        (copy := EnvProcess(ours, pid)).send("constructor", *self._setup, random.getrandbits(32))
        if self._calls:
            copy.tell("call", self._calls)
        return copy

    def _replace_the_hung(self) -> None:
        self._checked_at, limit = clock.now(), self._recovery.limits.stall_seconds
        for place, copy in enumerate(self.copies):
            is_overdue = copy.unanswered and copy.busy_since < self._checked_at - limit
            if is_overdue and not copy.pipe.poll():
                call = f"an environment's {copy.unanswered[0]}"
                fault = StalledError(f"{call} took more than {limit:g} s (recovery.stall_seconds)")
                self._replace(place, fault)

    def _replace(self, place: int, fault: Exception) -> None:
        """End a copy with all that it started, and begin an episode in a new one."""
        if (old := self.copies[place]).losses >= self._recovery.limits.restarts:
            raise fault
        with suppress(ProcessLookupError):
            os.killpg(old.pid, signal.SIGKILL)  # its id is not reused until the batch is closed
        self._poller.unregister(old.pipe)
        with suppress(EOFError, OSError), old.pipe:
            while old.pipe.poll(_CLOSING_SECONDS):  # it holds its `env_index` until it has gone
                old.pipe.recv_bytes()
        new = self.copies[place] = self._fork(place)
        new.observation, new.losses = old.observation, old.losses + 1
        new.send("reset", random.getrandbits(31))  # the old seed may crash it again
        self._recovery.report(fault)


def _packed(step: EnvStep) -> tuple[Any, ...]:
    """Give one copy's step as bytes and numbers, which pickle several times faster than arrays."""
    shown = (step.reached, step.observation) if step.ended[0] else (step.reached,)
    fields = [[array.tobytes() for array in each.values()] for each in shown]
    endings = step.terminated.item(), step.truncated.item()
    return fields, step.reward.item(), *endings, metrics_in(step.info[0])


def _unpacked(packed: tuple[Any, ...], spec: EnvSpec) -> EnvStep:
    fields, reward, terminated, truncated, info = packed
    shown = [
        {
            name: np.frombuffer(data, field.dtype).reshape(1, *field.shape)
            for (name, field), data in zip(spec.fields.items(), each, strict=True)
        }
        for each in fields
    ]
    ends, cut, never = np.array([[terminated], [truncated], [False]])
    rewards = np.array([reward])
    return EnvStep(shown[0], shown[-1], rewards, ends, cut, never, never, objects([info]))


def _serve_forks(control: socket.socket) -> None:
    """Fork for each pipe that comes. Once the owner has closed or died, end every copy."""
    children = []
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if (child := os.fork()) == 0:
            control.close()
            _serve_copy(Connection(descriptors[0]))
        os.close(descriptors[0])
        with suppress(OSError):  # the child does so too, and may have ended already
            os.setpgid(child, child)
        children.append(child)
        with suppress(OSError):  # the owner may have gone
            control.sendall(child.to_bytes(_PID_BYTES))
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
    os.setpgid(0, 0)  # the parent does so too, since either may run first
    os.set_inheritable(pipe.fileno(), False)  # or a simulator's child would hide this one's death
    with ExitStack() as cleanup:

        def constructor(user_code: bytes, config: EnvConfig, seed: int) -> EnvSpec:
            unpack_user_code(user_code)
            seed_globals(seed)
            batch = cleanup.enter_context(closing(GymBatch(config, 1)))
            methods["reset"] = lambda seed: batch.reset(np.array([seed]))
            methods["step"] = lambda action: _packed(batch.step(np.array([action])))
            methods["call"] = batch.call
            return batch.spec

        methods: dict[str, Callable[..., Any]] = {"constructor": constructor}
        calls = deque[EnvCall]()  # they run at the next request, whose answer carries any error
        with suppress(EOFError, OSError):  # the owner has closed the pipe
            while True:
                method, arguments = pipe.recv()
                if method == "call":
                    calls.extend(*arguments)
                    continue
                try:
                    while calls:
                        methods["call"](calls.popleft())
                    answer = methods[method](*arguments)
                except Exception as error:
                    answer = _portable(error)
                pipe.send_bytes(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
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
