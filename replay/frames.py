"""Each frame once, in a ring. Observations are put together from frames when sampled."""

import numpy as np

from ..core.types import BLANK, Array, Arrays, Chunk, EnvSpec
from .ring import Ring

LOST = -2
"""The id of a frame that this store never received."""


class FrameStore:
    def __init__(self, spec: EnvSpec, capacity: int) -> None:
        self._fields = spec.fields
        self.ring = Ring("frames", spec.fields, capacity)
        self._recent: dict[int, Array] = {}  # by actor: ids of the frames it may yet refer to

    def add(self, chunk: Chunk) -> tuple[Array, Array]:
        """Store a chunk's frames, and give its observations and next observations as ids."""
        ids = self.ring.append(chunk.frames)
        recent = self._recent.get(chunk.source, ids[:0])
        known = np.concatenate([[LOST], recent, ids])
        offset = chunk.first_frame - len(recent) - 1
        self._recent[chunk.source] = known[max(1, chunk.keep_from - offset) :]

        def translate(numbers: Array) -> Array:
            return np.where(numbers == BLANK, BLANK, known[np.maximum(0, numbers - offset)])

        return translate(chunk.observation), translate(chunk.next_observation)

    def holds(self, ids: Array) -> Array:
        """Whether each observation is whole. ids: [batch, stack]."""
        return np.asarray((self.ring.holds(ids) | (ids == BLANK)).all(1))

    def observations(self, ids: Array) -> Arrays:
        """ids: [batch, stack]."""
        rows = np.where(ids == BLANK, BLANK, ids % self.ring.capacity)  # BLANK is the row of zeros
        columns = self.ring.columns
        return {
            name: columns[name].take(rows[:, -field.stack :] if field.stack else rows[:, -1], 0)
            for name, field in self._fields.items()
        }
