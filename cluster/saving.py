"""Writes a run's checkpoints on a thread of its own, a little at a time."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ..core.checkpoints import Checkpoint, CheckpointStore
from ..core.types import Segment, State
from .wiring import Capture, Wiring

_MOST_WAITING = 2  # beyond this the supervisor waits for the disk, so memory stays bounded
_SEGMENT_POLL_SECONDS = 2.0
_SHORTEST_PERIOD_SECONDS = 5.0


class Saver:
    def __init__(self, wiring: Wiring, store: CheckpointStore, start: Checkpoint | None) -> None:
        self._wiring, self._store = wiring, store
        self._start, self._has_committed = start, False
        self._build_on(start)
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writes: deque[Future[None]] = deque()
        self._fault: Exception | None = None
        self._began = self._captured_at = self._polled_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        """The pause doubles up to its setting, so that a short run has little to lose too."""
        young = max(_SHORTEST_PERIOD_SECONDS, self._captured_at - self._began)
        pause = min(young, self._wiring.plan.config.recovery.checkpoint_seconds)
        return time.monotonic() - self._captured_at >= pause

    def keep_up(self) -> None:
        """Write the replay's rows as they come, so that a checkpoint has few left to add."""
        if time.monotonic() - self._polled_at >= _SEGMENT_POLL_SECONDS:
            self._catch_up()

    def capture(self) -> Capture:
        self._captured_at = time.monotonic()
        while True:
            self._catch_up()
            if capture := self._wiring.capture(self._saved_rows):
                self._add(capture.store.segments)
                return capture

    def commit(self, env_steps: int, state: State) -> None:
        self._has_committed = True
        self._submit(self._store.commit, env_steps, state)

    def last_checkpoint(self) -> Checkpoint | None:
        """For a new replay. Rows saved since are forgotten, as it will not have them."""
        self.wait()
        # Until the first commit, the one on the disk may hold a replay of another task.
        checkpoint = self._store.load() if self._has_committed else self._start
        self._build_on(checkpoint)
        return checkpoint

    def wait(self, leaving: int = 0) -> None:
        """Raises any error that writing has met."""
        while len(self._writes) > leaving:
            self._writes.popleft().result()
        if self._fault:
            raise self._fault

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)

    def _build_on(self, checkpoint: Checkpoint | None) -> None:
        self._store.build_on(checkpoint)
        self._saved_rows = checkpoint.saved_rows if checkpoint else {}

    def _catch_up(self) -> None:
        self.wait(_MOST_WAITING)
        while segments := self._wiring.full_segments(self._saved_rows):
            self._add(segments)
        self._polled_at = time.monotonic()

    def _add(self, segments: list[Segment]) -> None:
        for segment in segments:
            self._submit(self._store.add, segment)
            self._saved_rows[segment.ring] = segment.end

    def _submit(self, write: Callable[..., None], *args: Any) -> None:
        def unless_broken() -> None:
            # After a failed write, a checkpoint would lack rows and yet replace a whole one.
            if self._fault is None:
                try:
                    write(*args)
                except Exception as error:
                    self._fault = error

        self.wait(_MOST_WAITING)
        self._writes.append(self._writer.submit(unless_broken))
