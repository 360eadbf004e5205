"""A part's place in a run, and whichever Ray actor fills it now."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from rich.text import Text

from ...core.errors import DiedError, StalledError
from ...core.metrics import Tally
from ..planning import Plan
from ..restarts import Restarts, headline
from ..wiring import Lifeline
from .packages import install_seconds
from .replay_host import Caller, Pulse

_STARTING_SECONDS = 60.0  # a new process has torch to load, perhaps beside many others

Ref = ray.ObjectRef


class _Call(NamedTuple):
    ref: "Ref[Any]"
    then: Callable[[Any], None]


class Seat(ABC):
    """Never waits for its actor: calls are sent, and `tend` deals with what has come back."""

    def __init__(self, name: str, plan: Plan, options: dict[str, Any], lifeline: Lifeline) -> None:
        self._plan, self._options, self._lifeline = plan, options, lifeline
        self._restarts = Restarts(name, plan.config.recovery.restarts)
        self._calls: deque[_Call] = deque()
        self._vacant_until = 0.0
        self._silent_seconds = 0.0
        self._install_seconds = 0.0  # allowed on top, until the actor's process first answers
        self._heard_at = time.monotonic()
        self._pulse = Pulse("", 0.0)
        self.caller = Caller(name, 0)
        self.host: Any = None
        self.built = False
        self.tally = Tally()
        self.fatal: Exception | None = None
        """The fault that could not be mended."""

    @property
    def pending(self) -> "list[Ref[Any]]":
        return [call.ref for call in self._calls]

    def send(self, method: str, *args: Any, then: Callable[[Any], None] = lambda _: None) -> Any:
        """`then` is given the answer, unless the actor is lost first."""
        self._calls.append(_Call(getattr(self.host, method).remote(*args), then))
        return self._calls[-1].ref

    def hear(self, pulse: Pulse) -> None:
        self._pulse, self._silent_seconds = pulse, 0.0

    def tend(self, ready: "set[Ref[Any]]", listened_seconds: float, env_steps: int) -> None:
        if self.fatal:
            raise self.fatal
        try:
            if self.host is not None:
                while self._calls and self._calls[0].ref in ready:
                    call = self._calls.popleft()
                    call.then(ray.get(call.ref))
                    if self._install_seconds:
                        self._install_seconds = self._silent_seconds = 0.0
                self._check_pulse(listened_seconds)
                self._feed()
            elif time.monotonic() >= self._vacant_until:
                self._fill()
        except (RayError, StalledError) as error:
            self._vacate(_as_fault(error), env_steps)

    @abstractmethod
    def _fill(self) -> None:
        """Start a new actor."""

    @abstractmethod
    def _feed(self) -> None:
        """Keep the actor in work."""

    def _spawn(self, kind: type, *args: Any) -> None:
        # Ray's head would keep a record of each call, and grow by megabytes a minute.
        self.host = (
            ray.remote(kind).options(enable_task_events=False, **self._options).remote(*args)
        )
        self._install_seconds = install_seconds(ray.get_runtime_context().runtime_env)
        self.hear(Pulse("", 0.0))

    @property
    def _stall_limit(self) -> float:
        limit = self._plan.config.recovery.stall_seconds
        return limit if self.built else max(limit, _STARTING_SECONDS) + self._install_seconds

    def _check_pulse(self, listened_seconds: float) -> None:
        self._silent_seconds += listened_seconds
        overdue = f"more than {self._stall_limit:g} s (recovery.stall_seconds)"
        if self._pulse.seconds > self._stall_limit:
            raise StalledError(f"{self._pulse.activity} took {overdue}")
        if self._silent_seconds > self._stall_limit:
            raise StalledError(f"it was frozen for {overdue}")

    def _seconds_at_work(self) -> float:
        """Since it was last asked."""
        before, self._heard_at = self._heard_at, time.monotonic()
        return self._heard_at - before

    def _forget_host(self) -> None:
        self._calls.clear()
        self.host, self.built = None, False
        self.caller = self.caller._replace(term=self.caller.term + 1)

    def _vacate(self, fault: Exception, env_steps: int) -> None:
        ray.kill(self.host)
        self._forget_host()
        try:
            number, pause = self._restarts.failed(fault, env_steps)
        except Exception as fatal:
            self.fatal = fatal
            raise
        self._vacant_until = time.monotonic() + pause
        limit = self._plan.config.recovery.restarts
        notice = f"Restarting {self.caller.name} ({number} of {limit}) after {headline(fault)}"
        self._lifeline.record_restart(notice, fault)


def _as_fault(error: Exception) -> Exception:
    """The part's own error, with its traceback as a note, and without Ray's wrapping."""
    if isinstance(error, RayTaskError):
        fault = error.cause if isinstance(error.cause, Exception) else DiedError(repr(error.cause))
        fault.add_note(Text.from_ansi(str(error)).plain)
        return fault
    if isinstance(error, RayError):
        not_installed = isinstance(error, RuntimeEnvSetupError)
        died = DiedError("its packages failed to install" if not_installed else "its process ended")
        died.add_note(str(error))
        return died
    return error
