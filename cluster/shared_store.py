"""A store that several threads use at once."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ..core.types import Sample
from ..replay.store import Store
from .fetching import Fetcher, Priorities

_PATIENCE_SECONDS = 0.05  # then the answer is "not yet", so that the part can take other calls


class SharedStore(Fetcher):
    """An `ExperienceSink` and a `BatchSource`. The next sample is drawn while this is learnt."""

    def __init__(self, store: Store) -> None:
        self._store, self._changed = store, threading.Condition()
        self._sampler = ThreadPoolExecutor(1, "sampler")
        self.start_afresh()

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

    def halt(self) -> None:
        with self.held() as store:
            store.halted = True

    def close(self) -> None:
        self.halt()
        self._sampler.shutdown()

    def _ask(self, priorities: Priorities) -> Future[Sample | None]:
        return self._sampler.submit(self._sample, priorities)

    def _answer_to(self, request: Future[Sample | None], patient: bool) -> Sample | None:
        return request.result(_PATIENCE_SECONDS if patient else 0)

    def _sample(self, priorities: Priorities) -> Sample | None:
        with self.held() as store:
            for ids, values in priorities:
                store.update_priorities(ids, values)
            self._changed.wait_for(lambda: store.halted or store.batches_ready())
            return store.take()
