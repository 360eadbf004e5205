"""Writes a run's checkpoints on a thread of its own, a little at a time."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ..core import clock
from ..core.storage.checkpoints import Checkpoint, CheckpointStore
from ..core.types import Segment, State
from .coordinator import Capture, Coordinator

_MAX_WAITING = 2  # beyond this the supervisor waits for the disk, so memory stays bounded
_SEGMENT_POLL_SECONDS = 2.0
_SHORTEST_PERIOD_SECONDS = 5.0


class Checkpointer:
    """Decides when a checkpoint is due, and writes the replay's rows ahead of it."""

    def __init__(
        self, parts: Coordinator, store: CheckpointStore, start: Checkpoint | None, period: float
    ) -> None:
        """`period` is the longest time between checkpoints, in seconds."""
        self._parts, self._store, self._period = parts, store, period
        self._saved_rows: dict[str, int] = {}
        self._start, self._has_committed = start, False
        self._build_on(start)
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writes: deque[Future[None]] = deque()
        self._fault: Exception | None = None
        self._began = self._captured_at = self._polled_at = clock.now()

    @property
    def is_due(self) -> bool:
        """The pause doubles up to its setting, so that a short run has little to lose too."""
        pause = min(max(_SHORTEST_PERIOD_SECONDS, self._captured_at - self._began), self._period)
        return clock.now() - self._captured_at >= pause

    def keep_up(self) -> None:
        """Write the replay's rows as they come, so that a checkpoint has few left to add."""
        if clock.now() - self._polled_at >= _SEGMENT_POLL_SECONDS:
            self._catch_up()

    def capture(self) -> Capture:
        self._captured_at = clock.now()
        self._catch_up()
        capture = self._parts.capture(self._saved_rows)
        self._add(capture.store.segments)
        return capture

    def commit(self, env_steps: int, state: State) -> None:
        self._has_committed = True
        self._submit(self._store.commit, env_steps, state)

    def last_checkpoint(self) -> Checkpoint | None:
        """Give what a new replay is filled from. Rows saved since are forgotten."""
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
        # It changes in place, so that a call that is sent again to a new replay sees the change.
        self._saved_rows.clear()
        self._saved_rows.update(checkpoint.saved_rows if checkpoint else {})

    def _catch_up(self) -> None:
        self.wait(_MAX_WAITING)
        while segments := self._parts.full_segments(self._saved_rows):
            self._add(segments)
        self._polled_at = clock.now()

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

        self.wait(_MAX_WAITING)
        self._writes.append(self._writer.submit(unless_broken))
