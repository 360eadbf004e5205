"""The Ray actor that holds the store. It also hosts the parameter server and the heartbeats."""

import asyncio
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import lz4.frame
import ray
from ray import ObjectRef

from ..core.budget import Budget
from ..core.metrics import Metrics
from ..core.types import Array, Chunk, Sample, Snapshot, StoreStatus, Trajectory
from ..replay.store import FILLING_SECONDS, Store, StoreSpec
from ..training.hardware import reuse_freed_memory


class Caller(NamedTuple):
    """Names the process that a call comes from."""

    name: str
    generation: int
    """It is higher for each replacement, so that a dead part's last calls can be ignored."""


class Heartbeat(NamedTuple):
    """Names the call that a part is in, and says how long it has been in it."""

    call: str = ""
    seconds: float = 0.0


class Compressed(NamedTuple):
    """Holds experience as it crosses the network. Within a node, shared memory is quicker."""

    data: bytes

    @classmethod
    def of(cls, experience: Chunk | Trajectory) -> Self:
        return cls(lz4.frame.compress(pickle.dumps(experience, pickle.HIGHEST_PROTOCOL)))

    def opened(self) -> Any:
        return pickle.loads(lz4.frame.decompress(self.data))


@dataclass(frozen=True)
class Broadcast:
    """Refers to a snapshot, which goes straight from the learner to each node's object store."""

    version: int
    snapshot: "ObjectRef[Snapshot]"


class ActorUpdate(NamedTuple):
    """Tells a rollout actor how far the schedules have come, and where the newest weights are."""

    progress: float
    broadcast: Broadcast | None


class ReplayReport(NamedTuple):
    """Tells the driver what has happened since the last report."""

    status: StoreStatus
    metrics: Metrics
    broadcast: Broadcast | None
    heartbeats: dict[Caller, Heartbeat]


class Heartbeats:
    """Keeps each part's last heartbeat for the driver, and knows which parts have been replaced."""

    def __init__(self) -> None:
        self._generations: dict[str, int] = {}
        self.unreported: dict[Caller, Heartbeat] = {}

    def is_current(self, caller: Caller) -> bool:
        newest = max(caller.generation, self._generations.get(caller.name, 0))
        self._generations[caller.name] = newest
        return caller.generation == newest

    def drain(self) -> dict[Caller, Heartbeat]:
        drained, self.unreported = self.unreported, {}
        return drained


class ParameterServer:
    """Keeps the newest broadcast, and lets rollout actors wait for another."""

    def __init__(self) -> None:
        self.changed = asyncio.Condition()
        self.broadcast: Broadcast | None = None

    async def other_than(
        self, outdated: Broadcast | None, gives_up: Callable[[], bool]
    ) -> Broadcast | None:
        unwanted = (None, outdated)
        async with self.changed:
            await self.changed.wait_for(lambda: gives_up() or self.broadcast not in unwanted)
        return self.broadcast


class StoreServer:
    """Holds each call until the store is ready for it. Any error in it is the store's own."""

    def __init__(self, store: Store) -> None:
        self.store, self.changed = store, asyncio.Condition()
        # One actor waits for the store and the rest queue here, so that a change wakes only one
        # of them, and a chunk costs the same with any number of actors.
        self._queue = asyncio.Lock()
        self.fault: Exception | None = None

    async def add(self, experience: Any, gives_up: Callable[[], bool]) -> None:
        async with self._queue, self.changed:
            await self.changed.wait_for(lambda: gives_up() or self.store.wants_experience())
            if not gives_up():
                with self._noting_faults():
                    is_compressed = isinstance(experience, Compressed)
                    self.store.add(experience.opened() if is_compressed else experience)
                self.changed.notify_all()

    async def sample(
        self,
        priorities: list[tuple[Array, Array]],
        gives_up: Callable[[], bool],
        is_current: Callable[[], bool],
    ) -> Sample | None:
        async with self.changed:
            with self._noting_faults():
                for ids, values in priorities:
                    self.store.update_priorities(ids, values)
                await self.changed.wait_for(lambda: gives_up() or self.store.batches_ready())
                with suppress(TimeoutError):
                    async with asyncio.timeout(FILLING_SECONDS):
                        await self.changed.wait_for(self.store.has_full_fetch)
                self.changed.notify_all()
                return self.store.sample() if is_current() else None

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fault = self.fault or error
            raise


class ReplayActor:
    """Runs asynchronously, so that a call that must wait never blocks the one that frees it."""

    def __init__(self) -> None:
        reuse_freed_memory()
        self._weights, self._heartbeats = ParameterServer(), Heartbeats()

    @ray.method
    async def build(self, spec: StoreSpec, budget: Budget, elapsed_seconds: float) -> None:
        self._server = StoreServer(spec.build(budget.after(elapsed_seconds)))

    @ray.method
    async def call(self, function: Callable[[Store], Any]) -> tuple[Any]:
        result = function(self._server.store)
        if self._server.store.halted:
            await self._wake_all()
        return (result,)

    @ray.method
    async def add(self, caller: Caller, experience: Chunk | Trajectory | Compressed) -> ActorUpdate:
        await self._server.add(experience, partial(self._is_unwanted, caller))
        return await self._update_for(caller, None)

    @ray.method
    async def await_weights(self, caller: Caller, outdated: Broadcast | None) -> ActorUpdate:
        return await self._update_for(caller, outdated)

    @ray.method
    async def sample(self, caller: Caller, priorities: list[tuple[Array, Array]]) -> Sample | None:
        """Give None once the store has halted."""
        is_current = partial(self._heartbeats.is_current, caller)
        return await self._server.sample(priorities, partial(self._is_unwanted, caller), is_current)

    @ray.method
    async def publish(self, caller: Caller, broadcast: Broadcast, is_first: bool) -> None:
        if self._heartbeats.is_current(caller):
            if is_first:
                self._server.store.follow(broadcast.version)
            self._weights.broadcast = broadcast
            await self._wake_all()

    @ray.method
    async def heartbeat(self, caller: Caller, heartbeat: Heartbeat) -> None:
        self._heartbeats.unreported[caller] = heartbeat

    @ray.method
    async def report(self, elapsed_seconds: float) -> ReplayReport:
        """Raise any error that the store has met in another part's call."""
        if self._server.fault:
            raise self._server.fault
        (store := self._server.store).set_clock(elapsed_seconds)
        broadcast, heartbeats = self._weights.broadcast, self._heartbeats.drain()
        return ReplayReport(store.report(), store.metrics.drain(), broadcast, heartbeats)

    async def _update_for(self, caller: Caller, outdated: Broadcast | None) -> ActorUpdate:
        broadcast = await self._weights.other_than(outdated, partial(self._is_unwanted, caller))
        return ActorUpdate(self._server.store.progress, broadcast)

    def _is_unwanted(self, caller: Caller) -> bool:
        return not self._heartbeats.is_current(caller) or self._server.store.halted

    async def _wake_all(self) -> None:
        for condition in (self._server.changed, self._weights.changed):
            async with condition:
                condition.notify_all()
