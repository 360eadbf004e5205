"""Storage that keeps its newest rows, and hands them out in segments for checkpoints."""

from collections.abc import Iterator

import numpy as np

from ..core.types import Array, Arrays, Field, Segment

_SEGMENT_BYTES = 2**23


class Ring:
    """A row's id counts the rows stored before it, so an id is never used twice."""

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
