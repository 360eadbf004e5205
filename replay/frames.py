"""Each frame once, in a ring. Observations are put together from frames when sampled."""

import numpy as np

from ..core.types import BLANK, Array, Arrays, Chunk, EnvSpec, State

LOST = -2
"""The id of a frame that this store never received."""


class FrameStore:
    """A frame's id counts the frames stored before it, so an id is never used twice."""

    def __init__(self, spec: EnvSpec, capacity: int) -> None:
        self._fields = spec.fields
        self._capacity = capacity
        self._rings = {  # the extra last row stays zero: BLANK indexes it
            name: np.zeros((capacity + 1, *field.shape), field.dtype)
            for name, field in spec.fields.items()
        }
        self._stored = 0
        self._recent: dict[int, Array] = {}  # by actor: ids of the frames it may yet refer to

    @property
    def oldest(self) -> int:
        """Frames with lower ids have been overwritten."""
        return max(0, self._stored - self._capacity)

    @property
    def nbytes(self) -> int:
        return sum(ring.nbytes for ring in self._rings.values())

    def add(self, chunk: Chunk) -> tuple[Array, Array]:
        """Store a chunk's frames, and give its observations and next observations as ids."""
        count = len(next(iter(chunk.frames.values())))
        ids = np.arange(self._stored, self._stored + count)
        self._stored += count
        fitting = slice(-self._capacity, None)
        for name, ring in self._rings.items():
            ring[ids[fitting] % self._capacity] = chunk.frames[name][fitting]

        recent = self._recent.get(chunk.source, ids[:0])
        known = np.concatenate([[LOST], recent, ids])
        offset = chunk.first_frame - len(recent) - 1
        self._recent[chunk.source] = known[max(1, chunk.keep_from - offset) :]

        def translate(numbers: Array) -> Array:
            return np.where(numbers == BLANK, BLANK, known[np.maximum(0, numbers - offset)])

        return translate(chunk.observation), translate(chunk.next_observation)

    def observations(self, ids: Array) -> Arrays:
        """ids: [batch, stack]."""
        rows = np.where(ids == BLANK, BLANK, ids % self._capacity)
        return {
            name: self._rings[name].take(rows[:, -field.stack :] if field.stack else rows[:, -1], 0)
            for name, field in self._fields.items()
        }

    def state(self) -> State:
        """The arrays are views: write them out before the next `add`."""
        used = min(self._stored, self._capacity)
        return {
            "stored": self._stored,
            "rings": {name: ring[:used] for name, ring in self._rings.items()},
            "recent": {str(source): ids for source, ids in self._recent.items()},
        }

    def restore(self, state: State) -> None:
        self._stored = state["stored"]
        for name, frames in state["rings"].items():
            self._rings[name][: len(frames)] = frames
        self._recent = {int(source): ids for source, ids in state["recent"].items()}
