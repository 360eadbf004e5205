"""The core protocols, carried over Ray. Each link has one transfer in flight."""

from typing import Any

import ray

from ...core.types import Array, Chunk, Parcel, Sample, Snapshot
from .replay_host import Broadcast, News

_PATIENCE_SECONDS = 0.25  # then the answer is "not yet", so that the part can report


class RolloutLink:
    """An `ExperienceSink` and a `WeightSource`. A chunk travels while the next is played."""

    def __init__(self, replay: Any, on_policy: bool) -> None:
        self._replay, self._on_policy = replay, on_policy
        self._delivery: ray.ObjectRef[News] | None = None
        self._news: News | None = None
        self._snapshot: Snapshot | None = None

    @property
    def progress(self) -> float:
        return self._latest_news().progress

    def offer(self, experience: Chunk | Parcel) -> bool:
        if not self._delivered():
            return False
        self._delivery = self._replay.add.remote(experience)
        return True

    def newest(self) -> Snapshot:
        if self._on_policy:  # there is nothing to play until the answer brings new weights
            self._delivered()
        broadcast = self._latest_news().broadcast
        if self._snapshot is None or self._snapshot.version != broadcast.version:
            self._snapshot = ray.get(broadcast.snapshot)
        return self._snapshot

    def _delivered(self) -> bool:
        if self._delivery is not None:
            try:
                self._news = ray.get(self._delivery, timeout=_PATIENCE_SECONDS)
            except ray.exceptions.GetTimeoutError:
                return False
            self._delivery = None
        return True

    def _latest_news(self) -> News:
        if self._news is None:
            self._news = ray.get(self._replay.news.remote())
        return self._news


class LearnerLink:
    """A `BatchSource` and a `WeightSink`. The next batches are fetched while these are learnt."""

    def __init__(self, replay: Any) -> None:
        self._replay = replay
        self._fetch: ray.ObjectRef[Sample] | None = None
        self._priorities: list[tuple[Array, Array]] = []

    def take(self, patient: bool = True) -> Sample | None:
        self._fetch = self._fetch or self._request()
        try:
            sample = ray.get(self._fetch, timeout=_PATIENCE_SECONDS if patient else 0)
        except ray.exceptions.GetTimeoutError:
            return None
        self._fetch = self._request()
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        self._priorities.append((ids, priorities))

    def publish(self, snapshot: Snapshot) -> None:
        self._replay.publish.remote(Broadcast(snapshot.version, ray.put(snapshot)))

    def _request(self) -> "ray.ObjectRef[Sample]":
        fetch: ray.ObjectRef[Sample] = self._replay.sample.remote(self._priorities)
        self._priorities = []
        return fetch
