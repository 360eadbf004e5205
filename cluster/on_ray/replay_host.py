"""The replay actor. Its answers also tell the rollout actors where the newest weights are."""

import asyncio
from dataclasses import dataclass

import ray

from ...core.metrics import Tally
from ...core.types import Array, Chunk, ReplayStatus, Sample, Snapshot
from ...replay.service import Replay
from ..allocator import reuse_freed_memory
from ..planning import Plan


@dataclass(frozen=True)
class Broadcast:
    """Only a reference travels: the weights go from the learner to each node's object store."""

    version: int
    snapshot: "ray.ObjectRef[Snapshot]"


@dataclass(frozen=True)
class News:
    progress: float
    broadcast: Broadcast


class ReplayHost:
    """Asynchronous, so a call that the rate limiter holds never blocks the one that frees it."""

    def __init__(self, plan: Plan) -> None:
        reuse_freed_memory()
        self._replay = Replay(plan.config, plan.spec, plan.budget)
        self._changed = asyncio.Condition()
        self._broadcast: Broadcast | None = None

    async def add(self, chunk: Chunk) -> News:
        async with self._changed:
            await self._changed.wait_for(self._replay.wants_experience)
            self._replay.offer(chunk)
            self._changed.notify_all()
        return await self.news()

    async def sample(
        self, priorities: list[tuple[Array, Array]], broadcast: Broadcast | None
    ) -> Sample | None:
        """One round trip carries all that the learner has to say."""
        async with self._changed:
            self._broadcast = broadcast or self._broadcast
            self._changed.notify_all()
            for ids, values in priorities:
                self._replay.update_priorities(ids, values)
            await self._changed.wait_for(self._replay.batches_ready)
            self._changed.notify_all()
            return self._replay.take()

    async def news(self) -> News:
        async with self._changed:
            await self._changed.wait_for(lambda: self._broadcast)
        assert self._broadcast is not None
        return News(self._replay.progress, self._broadcast)

    async def report(self) -> tuple[ReplayStatus, Tally]:
        return self._replay.status(), self._replay.tally.drain()
