"""The learner's end of a store that works beside it."""

from abc import ABC, abstractmethod
from typing import Any

from ..core.types import Array, Sample

Priorities = list[tuple[Array, Array]]
"""Ids, and their new priorities."""


class Fetcher(ABC):
    """A `BatchSource` that keeps one request in flight. Priorities ride on the next."""

    def start_afresh(self) -> None:
        self._fetch: Any = None
        self._priorities: Priorities = []
        self.halted = False

    def take(self, patient: bool = True) -> Sample | None:
        self._fetch, self.halted = self._fetch or self._request(), False
        try:
            sample = self._answer_to(self._fetch, patient)
        except TimeoutError:
            return None
        self.halted = sample is None and not self._priorities
        self._fetch = None if self.halted else self._request()
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        self._priorities.append((ids, priorities))
        self.halted = False

    @abstractmethod
    def _ask(self, priorities: Priorities) -> Any:
        """Send a request, and do not wait."""

    @abstractmethod
    def _answer_to(self, request: Any, patient: bool) -> Sample | None:
        """None once the store has halted. Raises `TimeoutError` for "not yet"."""

    def _request(self) -> Any:
        priorities, self._priorities = self._priorities, []
        return self._ask(priorities)
