"""The replay actor. Its answers also tell the rollout actors where the newest weights are."""

import asyncio
from dataclasses import dataclass
from typing import Any

import ray

from ...core.metrics import Tally
from ...core.types import Array, ReplayStatus, Sample, Snapshot
from ...replay.factory import make_store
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
        self._replay = make_store(plan.config, plan.spec, plan.budget)
        self._on_policy = not plan.config.family.uses_replay
        self._changed = asyncio.Condition()
        self._broadcast: Broadcast | None = None

    async def add(self, experience: Any) -> News:
        """On-policy, the answer waits for the weights that have learnt from it."""
        async with self._changed:
            await self._changed.wait_for(self._replay.wants_experience)
            self._replay.offer(experience)
            self._changed.notify_all()
        return await self.news(experience.version if self._on_policy else -1)

    async def sample(self, priorities: list[tuple[Array, Array]]) -> Sample | None:
        async with self._changed:
            for ids, values in priorities:
                self._replay.update_priorities(ids, values)
            await self._changed.wait_for(self._replay.batches_ready)
            self._changed.notify_all()
            return self._replay.take()

    async def publish(self, broadcast: Broadcast) -> None:
        async with self._changed:
            self._broadcast = broadcast
            self._changed.notify_all()

    async def news(self, after_version: int = -1) -> News:
        async with self._changed:
            while self._broadcast is None or self._broadcast.version <= after_version:
                await self._changed.wait()
            return News(self._replay.progress, self._broadcast)

    async def report(self) -> tuple[ReplayStatus, Tally]:
        return self._replay.status(), self._replay.tally.drain()
