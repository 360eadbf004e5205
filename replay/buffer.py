"""Proportional prioritized replay (Schaul et al. 2016), in rings that store each frame once."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.errors import NotFiniteError
from ..core.specs import EnvSpec, Field
from ..core.types import BLANK, Array, Arrays, Chunk, Sample, Segment, State, Transitions, select
from .sum_tree import SumTree

_SEGMENT_BYTES = 2**23
LOST = -2
"""The id of a frame that this store never received."""
_OBSERVATIONS = ("observation", "next_observation")
_MIN_PRIORITY = 1e-6  # so that no transition becomes impossible to draw
_EMPTY = np.iinfo(np.int64).max


class Ring:
    """Keeps the newest rows. A row's id counts those before it, so no id is used twice."""

    def __init__(self, name: str, fields: dict[str, Field], capacity: int) -> None:
        self.name, self.capacity = name, capacity
        self.columns = {
            key: np.zeros((capacity + 1, *field.shape), field.dtype)
            for key, field in fields.items()
        }
        """Indexed by slot, which is id % capacity. The extra last row stays zero."""
        self.ids = np.full(capacity, np.iinfo(np.int64).min)
        """The row in each slot."""
        self.count = 0
        row_bytes = sum(column[0].nbytes for column in self.columns.values())
        self._segment_rows = max(1, _SEGMENT_BYTES // row_bytes)

    @property
    def oldest(self) -> int:
        """Rows with lower ids have been overwritten."""
        return max(0, self.count - self.capacity)

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + sum(column.nbytes for column in self.columns.values())

    def append(self, rows: Arrays) -> Array:
        """Gives their ids."""
        ids = np.arange(self.count, self.count + len(next(iter(rows.values()))))
        self.count += len(ids)
        self._write(ids, rows)
        return ids

    def ids_in(self, slots: Array) -> Array:
        """For slots that hold a row. Quicker than reading `ids`, which no cache holds."""
        return np.asarray(self.oldest + (slots - self.oldest) % self.capacity)

    def holds(self, ids: Array) -> Array:
        return np.asarray((self.ids[ids % self.capacity] == ids) & (ids >= self.oldest))

    def segments(self, first: int, full_only: bool) -> Iterator[Segment]:
        """Copies of the rows from id `first` on."""
        for start in range(max(first, self.oldest), self.count, self._segment_rows):
            end = min(start + self._segment_rows, self.count)
            if end - start == self._segment_rows or not full_only:
                slots = np.arange(start, end) % self.capacity
                rows = {key: column.take(slots, 0) for key, column in self.columns.items()}
                yield Segment(self.name, start, end, rows, self.oldest)

    def load(self, segment: Segment) -> None:
        """Oldest first. It may come from a ring of another capacity."""
        self._write(np.arange(segment.first, segment.end), segment.rows)

    def _write(self, ids: Array, rows: Arrays) -> None:
        fitting = slice(-self.capacity, None)
        slots = ids[fitting] % self.capacity
        self.ids[slots] = ids[fitting]
        for key, column in self.columns.items():
            column[slots] = rows[key][fitting]


class FrameStore:
    """Keeps each frame once, and puts observations together from frames as they are sampled."""

    def __init__(self, spec: EnvSpec, capacity: int) -> None:
        self._fields = spec.fields
        self.ring = Ring("frames", spec.fields, capacity)
        self._recent: dict[tuple[int, int], Array] = {}  # the frames that a stream may yet refer to

    def add(self, chunk: Chunk) -> Arrays:
        """Store a chunk's frames, and give its columns of observations with ids for its numbers."""
        ids = self.ring.append(chunk.frames)
        recent = self._recent.get(stream := (chunk.source, chunk.stream), ids[:0])
        known = np.concatenate([[LOST], recent, ids])
        offset = chunk.first_frame - len(recent) - 1
        self._recent[stream] = known[max(1, chunk.keep_from - offset) :]

        def translate(numbers: Array) -> Array:
            return np.where(numbers == BLANK, BLANK, known[np.maximum(0, numbers - offset)])

        return {name: translate(chunk.columns[name]) for name in _OBSERVATIONS}

    def holds(self, ids: Array) -> Array:
        """Say whether each row's observations are whole. ids: [batch, ..., stack]."""
        return np.asarray((self.ring.holds(ids) | (ids == BLANK)).all(_within_a_row(ids)))

    def observations(self, ids: Array) -> Arrays:
        """ids: [batch, stack]."""
        rows = np.where(ids == BLANK, BLANK, ids % self.ring.capacity)  # BLANK is the row of zeros
        columns = self.ring.columns
        return {
            name: columns[name].take(rows[:, -field.stack :] if field.stack else rows[:, -1], 0)
            for name, field in self._fields.items()
        }


def _within_a_row(ids: Array) -> tuple[int, ...]:
    return tuple(range(1, ids.ndim))


def transition_columns(spec: EnvSpec, extras: Mapping[str, Field]) -> dict[str, Field]:
    """Describe a stored transition, whose observations are the ids of their frames."""
    columns = dict.fromkeys(_OBSERVATIONS, Field((spec.stack,), "int64")) | {"action": spec.action}
    return columns | dict.fromkeys(("reward", "discount"), Field((), "float32")) | dict(extras)


class PrioritizedBuffer:
    """Keeps the newest `capacity` transitions, less any whose frames have been overwritten.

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
        columns: dict[str, Field] | None = None,
    ) -> None:
        self._capacity, self._alpha, self._beta, self._rng = capacity, alpha, beta, rng
        self._frames = FrameStore(spec, frame_capacity)
        self._rows = Ring("transitions", columns or transition_columns(spec, {}), capacity)
        self._tree = SumTree(capacity)
        self._oldest_frame = np.full(capacity, _EMPTY)
        self._no_frame_needed_below = _EMPTY
        self.rings = {ring.name: ring for ring in (self._frames.ring, self._rows)}
        self.size = 0

    @property
    def added(self) -> int:
        return self._rows.count

    @property
    def nbytes(self) -> int:
        rings = sum(ring.nbytes for ring in self.rings.values())
        return rings + self._tree.nbytes + self._oldest_frame.nbytes

    def add(self, chunk: Chunk, limit: int | None = None) -> int:
        """Add the chunk's transitions, or only the first `limit` of them. Gives how many."""
        scaled = self._scaled(chunk.priority, f"actor {chunk.source}")[:limit]
        ids = self._rows.append(select(chunk.columns | self._frames.add(chunk), slice(limit)))
        self._admit(ids[-self._capacity :] % self._capacity, scaled[-self._capacity :])
        return len(ids)

    def sample(self, batches: int, batch_size: int, progress: float = 0.0) -> Sample:
        # Stratified: each batch has one draw from each of `batch_size` equal shares of the total.
        fractions = (np.arange(batch_size) + self._rng.random((batches, batch_size))) / batch_size
        slots = self._tree.find(fractions.reshape(-1))
        chances = self._tree.values[slots].reshape(batches, batch_size)
        importance = (chances.min(1, keepdims=True) / chances) ** self._beta
        columns = self._gather(slots, importance.reshape(-1).astype(np.float32))
        columns |= {name: self._frames.observations(columns[name]) for name in _OBSERVATIONS}
        return Sample(Transitions.from_columns(columns), progress, self._rows.ids_in(slots))

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        scaled = self._scaled(priorities, "the learner")
        slots = ids % self._capacity
        held = (self._rows.ids[slots] == ids) & (self._oldest_frame[slots] != _EMPTY)
        self._tree.set(slots[held], scaled[held])

    def state(self) -> State:
        """All but the rings' rows."""
        return {
            "counts": {name: ring.count for name, ring in self.rings.items()},
            "scaled_priorities": self._tree.values.take(
                np.arange(self._rows.oldest, self.added), mode="wrap"
            ),
            "alpha": self._alpha,
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        """Into a new buffer of any capacity, once its rings are loaded with what there is."""
        for name, count in state["counts"].items():
            self.rings[name].count = count
        self._rng.bit_generator.state = state["rng"]
        scaled = state["scaled_priorities"]
        ids = np.arange(self.added - len(scaled), self.added)
        slots, whole = ids % self._capacity, (scaled > 0) & self._rows.holds(ids)
        for name in _OBSERVATIONS:
            whole &= self._frames.holds(self._rows.columns[name][slots])
        power = self._alpha / state["alpha"] if state["alpha"] else 1
        self._admit(slots[whole], scaled[whole] ** power)

    def _gather(self, slots: Array, importance: Array) -> dict[str, Any]:
        columns = {name: column.take(slots, 0) for name, column in self._rows.columns.items()}
        return columns | {"importance": importance}

    def _scaled(self, priorities: Array, source: str) -> Array:
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise NotFiniteError(f"{source} sent a priority that is NaN, infinite or negative")
        return np.asarray(np.maximum(priorities, _MIN_PRIORITY, dtype=float) ** self._alpha)

    def _admit(self, slots: Array, scaled: Array) -> None:
        frames = self._rows.columns["observation"][slots]
        oldest = np.where(frames == BLANK, _EMPTY, frames).min(_within_a_row(frames))
        self.size += int((self._oldest_frame[slots] == _EMPTY).sum())
        self._oldest_frame[slots] = oldest
        self._tree.set(slots, scaled)
        self._no_frame_needed_below = int(oldest.min(initial=self._no_frame_needed_below))
        self._drop_orphans()

    def _drop_orphans(self) -> None:
        # The frame ring has spare room, so this scan is needed only once in many chunks.
        if self._frames.ring.oldest > self._no_frame_needed_below:
            orphans = np.flatnonzero(self._oldest_frame < self._frames.ring.oldest)
            self._oldest_frame[orphans] = _EMPTY
            self._tree.set(orphans, 0.0)
            self.size -= len(orphans)
            self._no_frame_needed_below = int(self._oldest_frame.min())
