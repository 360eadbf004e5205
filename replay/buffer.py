"""Proportional prioritized replay (Schaul et al. 2016) over a frame store."""

import numpy as np

from ..core.errors import NotFiniteError
from ..core.types import BLANK, Array, Chunk, EnvSpec, Sample, State
from .frames import FrameStore
from .sum_tree import SumTree

_MIN_PRIORITY = 1e-6  # so that no transition becomes impossible to draw
_EMPTY = np.iinfo(np.int64).max


def _row_dtype(spec: EnvSpec) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("id", np.int64),
            ("observation", np.int64, (spec.stack,)),
            ("next_observation", np.int64, (spec.stack,)),
            ("action", np.int64),
            ("reward", np.float32),
            ("discount", np.float32),
        ]
    )


def slot_bytes(spec: EnvSpec) -> int:
    """What a transition needs beside its frame: its row, its oldest frame's id and its weight."""
    return _row_dtype(spec).itemsize + 8 + 9


class PrioritizedBuffer:
    """The newest `capacity` transitions, less any whose frames have been overwritten.

    A transition's id counts those added before it, so a late priority cannot hit a newer one.
    """

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        frame_capacity: int,
        alpha: float,
        beta: float,
        rng: np.random.Generator,
    ) -> None:
        self._capacity, self._alpha, self._beta, self._rng = capacity, alpha, beta, rng
        self._frames = FrameStore(spec, frame_capacity)
        self._tree = SumTree(capacity)
        self._rows = np.zeros(capacity, _row_dtype(spec))
        self._oldest_frame = np.full(capacity, _EMPTY)
        self._no_frame_needed_below = _EMPTY
        self.added = 0
        self.size = 0

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes for part in (self._frames, self._tree, self._rows, self._oldest_frame)
        )

    def add(self, chunk: Chunk, limit: int | None = None) -> None:
        """Add the chunk's transitions, or only the first `limit` of them."""
        weights = self._weights(chunk.priority, f"actor {chunk.source}")
        rows = np.empty(len(chunk), self._rows.dtype)
        rows["id"] = np.arange(self.added, self.added + len(chunk))
        rows["observation"], rows["next_observation"] = self._frames.add(chunk)
        rows["action"], rows["reward"] = chunk.action, chunk.reward
        rows["discount"] = chunk.discount
        self.added += len(rows[:limit])
        rows, weights = rows[:limit][-self._capacity :], weights[:limit][-self._capacity :]

        slots = rows["id"] % self._capacity
        oldest = np.where(rows["observation"] == BLANK, _EMPTY, rows["observation"]).min(1)
        self.size += int((self._oldest_frame[slots] == _EMPTY).sum())
        self._rows[slots], self._oldest_frame[slots] = rows, oldest
        self._tree.set(slots, weights)
        self._no_frame_needed_below = int(oldest.min(initial=self._no_frame_needed_below))
        self._drop_orphans()

    def sample(self, batches: int, batch_size: int, progress: float = 0.0) -> Sample:
        # Stratified: each batch has one draw from each of `batch_size` equal shares of the total.
        fractions = (np.arange(batch_size) + self._rng.random((batches, batch_size))) / batch_size
        slots = self._tree.find(fractions.reshape(-1))
        chances = self._tree.weights[slots].reshape(batches, batch_size)
        importance = (chances.min(1, keepdims=True) / chances) ** self._beta
        rows = self._rows.take(slots)
        return Sample(
            ids=rows["id"].copy(),
            observation=self._frames.observations(rows["observation"]),
            action=rows["action"].copy(),
            reward=rows["reward"].copy(),
            discount=rows["discount"].copy(),
            next_observation=self._frames.observations(rows["next_observation"]),
            weight=importance.reshape(-1).astype(np.float32),
            progress=progress,
        )

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        weights = self._weights(priorities, "the learner")
        slots = ids % self._capacity
        held = (self._rows["id"][slots] == ids) & (self._oldest_frame[slots] != _EMPTY)
        self._tree.set(slots[held], weights[held])

    def state(self) -> State:
        """The arrays are views: write them out before the buffer changes."""
        used = min(self.added, self._capacity)
        return {
            "added": self.added,
            "rows": {name: self._rows[name][:used] for name in self._rows.dtype.names or ()},
            "oldest_frame": self._oldest_frame[:used],
            "weights": self._tree.weights[:used],
            "frames": self._frames.state(),
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        """Into a new buffer of the same capacity."""
        self.added = state["added"]
        slots = np.arange(len(state["weights"]))
        for name, column in state["rows"].items():
            self._rows[name][slots] = column
        self._oldest_frame[slots] = state["oldest_frame"]
        self._tree.set(slots, state["weights"])
        self._frames.restore(state["frames"])
        self._rng.bit_generator.state = state["rng"]
        self.size = int((self._oldest_frame != _EMPTY).sum())
        self._no_frame_needed_below = int(self._oldest_frame.min())

    def _weights(self, priorities: Array, source: str) -> Array:
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise NotFiniteError(f"{source} sent a priority that is NaN, infinite or negative")
        return np.asarray(np.maximum(priorities, _MIN_PRIORITY, dtype=float) ** self._alpha)

    def _drop_orphans(self) -> None:
        # The frame ring has spare room, so this scan is needed only once in many chunks.
        if self._frames.oldest > self._no_frame_needed_below:
            orphans = np.flatnonzero(self._oldest_frame < self._frames.oldest)
            self._oldest_frame[orphans] = _EMPTY
            self._tree.set(orphans, 0.0)
            self.size -= len(orphans)
            self._no_frame_needed_below = int(self._oldest_frame.min())
