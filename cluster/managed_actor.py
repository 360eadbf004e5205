"""Keeps a Ray actor alive: notices that it has died or frozen, and replaces it."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import ray
from ray import ObjectRef
from ray.actor import ActorProxy
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from rich.text import Text

from ..core.errors import DiedError, StalledError
from ..core.metrics import Metrics
from ..training.coordinator import RecoveryHooks
from ..training.planning import Plan
from ..training.restarts import Restarts, headline
from .internals import install_seconds
from .replay_actor import Caller, Heartbeat

_STARTING_SECONDS = 60.0  # a new process has torch to load, perhaps beside many others

A = TypeVar("A")
T = TypeVar("T")


@dataclass(frozen=True)
class ActorContext:
    """Holds what every managed actor of one run needs."""

    plan: Plan
    recovery: RecoveryHooks
    environment: dict[str, str]
    """The variables to set in the process of each part."""
    tick: Callable[["ObjectRef[Any] | None"], None]
    """Waits a moment, or until a call is answered, and then tends every actor."""


class ManagedActor(ABC, Generic[A]):
    """Stands for whichever Ray actor fills one role now. Only `call` ever waits for that actor."""

    def __init__(self, name: str, context: ActorContext, options: dict[str, Any]) -> None:
        self._context, self._options = context, options
        self._restarts = Restarts(name, context.plan.config.recovery.restarts)
        self._calls: deque[tuple[ObjectRef[Any], Callable[[Any], None]]] = deque()
        self._restart_at = self._silent_seconds = 0.0
        self._install_seconds = 0.0  # allowed on top, until the actor's process first answers
        self._heard_at, self._heartbeat = time.monotonic(), Heartbeat()
        self._metrics = Metrics()
        self._report: Any = None
        self.busy_seconds = 0.0
        """The time that it has reported itself at work, since it was last moved."""
        self.caller = Caller(name, 0)
        self.actor: ActorProxy[A] | None = None
        self.is_built = False
        self.fatal: Exception | None = None
        """The fault that could not be mended."""

    @property
    def pending(self) -> "list[ObjectRef[Any]]":
        return [ref for ref, _ in self._calls]

    def call(self, function: Callable[[Any], T]) -> T:
        """If the actor is lost before it answers, the call goes to its replacement."""
        while True:
            answers: list[tuple[T] | None] = []
            asked, ref = self.caller, self._send_call(function)
            if ref is not None:
                self._expect(ref, answers.append)
            self._context.tick(ref)
            while ref is not None and not answers and self.caller == asked:
                self._context.tick(ref)
            if answers and answers[0]:
                return answers[0][0]

    def poll(self) -> tuple[Metrics, Any]:
        report, self._report = self._report, None
        return self._metrics.drain(), report

    def hear(self, heartbeat: Heartbeat) -> None:
        self._heartbeat, self._silent_seconds = heartbeat, 0.0

    def tend(self, ready: "set[ObjectRef[Any]]", listened_seconds: float, env_steps: int) -> None:
        """Deal with the answers that have come, and start or replace the actor if that is due."""
        if self.fatal:
            raise self.fatal
        try:
            if self.actor is not None:
                while self._calls and self._calls[0][0] in ready:
                    ref, then = self._calls.popleft()
                    then(ray.get(ref))
                    self._install_seconds = self._silent_seconds = 0.0  # an answer shows life too
                self._check_heartbeat(listened_seconds)
                self._keep_busy(self.actor)
            elif time.monotonic() >= self._restart_at:
                self._start()
        except (RayError, StalledError) as error:
            self._restart(_as_fault(error), env_steps)

    @abstractmethod
    def _start(self) -> None:
        """Start a new actor with `_spawn`, if one can be started now."""

    @abstractmethod
    def _keep_busy(self, actor: ActorProxy[A]) -> None:
        """Send the actor its next work."""

    @abstractmethod
    def _send_call(self, function: Callable[[Any], Any]) -> "ObjectRef[Any] | None":
        """Send a function to the actor, unless it is not ready for one."""

    def _expect(self, ref: "ObjectRef[T]", then: Callable[[T], None] = lambda _: None) -> None:
        """`then` is given the answer, unless the actor is lost first."""
        self._calls.append((ref, then))

    def _spawn(self, actor_class: type[A], *args: Any) -> ActorProxy[A]:
        # Ray's head would keep a record of each call, and grow by megabytes a minute.
        configured = ray.remote(actor_class).options(enable_task_events=False, **self._options)
        self.actor = configured.remote(*args)
        self._install_seconds = install_seconds(ray.get_runtime_context().runtime_env)
        self.hear(Heartbeat())
        return self.actor

    @property
    def _stall_limit(self) -> float:
        limit = self._context.plan.config.recovery.stall_seconds
        return limit if self.is_built else max(limit, _STARTING_SECONDS) + self._install_seconds

    def _check_heartbeat(self, listened_seconds: float) -> None:
        self._silent_seconds += listened_seconds
        overdue = f"more than {self._stall_limit:g} s (recovery.stall_seconds)"
        if self._heartbeat.seconds > self._stall_limit:
            raise StalledError(f"{self._heartbeat.call} took {overdue}")
        if self._silent_seconds > self._stall_limit:
            raise StalledError(f"it was frozen for {overdue}")

    def _gather(self, metrics: Metrics) -> None:
        self._metrics.merge(metrics)
        self.busy_seconds += sum(metrics.busy_seconds.values())

    def _seconds_at_work(self) -> float:
        """Give the time since this was last asked."""
        before, self._heard_at = self._heard_at, time.monotonic()
        return self._heard_at - before

    def _forget_actor(self) -> None:
        self._calls.clear()
        self.actor, self.is_built = None, False
        self.caller = self.caller._replace(generation=self.caller.generation + 1)

    def _restart(self, fault: Exception, env_steps: int) -> None:
        ray.kill(cast(Any, self.actor))
        self._forget_actor()
        try:
            number, pause = self._restarts.failed(fault, env_steps)
        except Exception as fatal:
            self.fatal = fatal
            raise
        self._restart_at = time.monotonic() + pause
        limit = self._context.plan.config.recovery.restarts
        notice = f"Restarting {self.caller.name} ({number} of {limit}) after {headline(fault)}"
        self._context.recovery.record_restart(notice, fault)


def _as_fault(error: Exception) -> Exception:
    """Give the part's own error, with its traceback as a note, and without Ray's wrapping."""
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
