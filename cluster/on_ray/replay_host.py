"""The replay actor. It also passes on where the newest weights are, and the other parts' pulses."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray

from ...core.metrics import Tally
from ...core.types import Array, ReplayStatus, Sample, Snapshot
from ...replay.factory import make_store
from ..allocator import reuse_freed_memory
from ..planning import Plan
from .freight import unpacked


class Caller(NamedTuple):
    name: str
    term: int
    """Higher for each replacement, so that a dead part's last calls can be told from its heir's."""


class Pulse(NamedTuple):
    activity: str
    seconds: float
    """How long the part has been in that one call."""


@dataclass(frozen=True)
class Broadcast:
    """Only a reference travels: the weights go from the learner to each node's object store."""

    version: int
    snapshot: "ray.ObjectRef[Snapshot]"


@dataclass(frozen=True)
class News:
    progress: float
    broadcast: Broadcast | None


@dataclass(frozen=True)
class ReplayReport:
    status: ReplayStatus
    tally: Tally
    broadcast: Broadcast | None
    pulses: dict[Caller, Pulse]
    """Those heard since the last report."""


class ReplayHost:
    """Asynchronous, so a call that the rate limiter holds never blocks the one that frees it."""

    def __init__(self) -> None:
        reuse_freed_memory()
        # A change wakes only those whom it concerns, so a chunk costs the same with any number of
        # actors: one of them waits for the store, and the rest queue at the door.
        self._changed, self._published = asyncio.Condition(), asyncio.Condition()
        self._door = asyncio.Lock()
        self._broadcast: Broadcast | None = None
        self._terms: dict[str, int] = {}
        self._pulses: dict[Caller, Pulse] = {}
        self._fault: Exception | None = None

    async def build(self, plan: Plan, elapsed_seconds: float) -> None:
        self._store = make_store(plan.config, plan.spec, plan.budget.after(elapsed_seconds))

    async def call(self, method: str, *args: Any) -> Any:
        return getattr(self._store, method)(*args)

    async def add(self, caller: Caller, experience: Any, played: Broadcast | None) -> News:
        """Given `played`, as it is on-policy, the answer waits for other weights than those."""
        async with self._door, self._changed:
            if await self._turn(caller, self._changed, self._store.wants_experience):
                with self._owning_faults():
                    self._store.offer(unpacked(experience))
                self._changed.notify_all()
        return await self.news(caller, played)

    async def news(self, caller: Caller, outdated: Broadcast | None) -> News:
        async with self._published:
            await self._turn(
                caller, self._published, lambda: self._broadcast not in (None, outdated)
            )
            return News(self._store.progress, self._broadcast)

    async def sample(self, caller: Caller, priorities: list[tuple[Array, Array]]) -> Sample | None:
        """None once the store has halted."""
        async with self._changed:
            with self._owning_faults():
                for ids, values in priorities:
                    self._store.update_priorities(ids, values)
                await self._turn(caller, self._changed, self._store.batches_ready)
                self._changed.notify_all()
                return self._store.take() if self._is_current(caller) else None

    async def publish(self, caller: Caller, broadcast: Broadcast, first: bool) -> None:
        if self._is_current(caller):
            if first:
                self._store.follow(broadcast.version)
            self._broadcast = broadcast
            await self._wake_all()

    async def halt(self) -> None:
        self._store.halted = True
        await self._wake_all()

    async def pulse(self, caller: Caller, pulse: Pulse) -> None:
        self._pulses[caller] = pulse

    async def report(self, elapsed_seconds: float) -> ReplayReport:
        if self._fault:
            raise self._fault
        self._store.set_clock(elapsed_seconds)
        pulses, self._pulses = self._pulses, {}
        return ReplayReport(
            self._store.status(), self._store.tally.drain(), self._broadcast, pulses
        )

    async def _wake_all(self) -> None:
        for condition in (self._changed, self._published):
            async with condition:
                condition.notify_all()

    async def _turn(
        self, caller: Caller, change: asyncio.Condition, ready: Callable[[], object]
    ) -> bool:
        """Waits until `ready`. False if the store halts, or the caller is replaced, first."""

        def wanted() -> bool:
            return self._is_current(caller) and not self._store.halted

        await change.wait_for(lambda: not wanted() or ready())
        return wanted()

    def _is_current(self, caller: Caller) -> bool:
        self._terms[caller.name] = max(caller.term, self._terms.get(caller.name, 0))
        return caller.term == self._terms[caller.name]

    @contextmanager
    def _owning_faults(self) -> Iterator[None]:
        """An error here is the replay's, not its caller's, so the next report raises it."""
        try:
            yield
        except Exception as error:
            self._fault = self._fault or error
            raise
