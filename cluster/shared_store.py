"""A store that several threads use at once."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ..core.types import Array, Sample
from ..replay.store import Store

_PATIENCE_SECONDS = 0.05  # then the answer is "not yet", so that the part can take other calls


class SharedStore:
    """An `ExperienceSink` and a `BatchSource`. The next sample is drawn while this is learnt."""

    def __init__(self, store: Store) -> None:
        self._store, self._changed = store, threading.Condition()
        self._sampler = ThreadPoolExecutor(1, "sampler")
        self._fetch: Future[Sample | None] | None = None
        self._priorities: list[tuple[Array, Array]] = []
        self.halted = False

    @contextmanager
    def held(self) -> Iterator[Store]:
        with self._changed:
            yield self._store
            self._changed.notify_all()

    @property
    def progress(self) -> float:
        return self._store.progress

    def offer(self, experience: Any) -> bool:
        with self.held() as store:
            self._changed.wait_for(store.wants_experience, _PATIENCE_SECONDS)
            return store.offer(experience)

    def take(self, patient: bool = True) -> Sample | None:
        self._fetch, self.halted = self._fetch or self._request(), False
        try:
            sample = self._fetch.result(_PATIENCE_SECONDS if patient else 0)
        except TimeoutError:
            return None
        self.halted = sample is None and not self._priorities
        self._fetch = None if self.halted else self._request()
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        """They go with the next request, so the learner never waits for the lock."""
        self._priorities.append((ids, priorities))
        self.halted = False

    def halt(self) -> None:
        with self.held() as store:
            store.halted = True

    def close(self) -> None:
        self.halt()
        self._sampler.shutdown()

    def _request(self) -> Future[Sample | None]:
        priorities, self._priorities = self._priorities, []
        return self._sampler.submit(self._sample, priorities)

    def _sample(self, priorities: list[tuple[Array, Array]]) -> Sample | None:
        """None once the store has halted."""
        with self.held() as store:
            for ids, values in priorities:
                store.update_priorities(ids, values)
            self._changed.wait_for(lambda: store.halted or store.batches_ready())
            return store.take()
