"""Proportional prioritized replay (Schaul et al. 2016) over a frame store."""

import numpy as np

from ..core.errors import NotFiniteError
from ..core.types import BLANK, Array, Chunk, EnvSpec, Field, Sample, State, select
from .frames import FrameStore
from .ring import Ring
from .sum_tree import SumTree

_MIN_PRIORITY = 1e-6  # so that no transition becomes impossible to draw
_EMPTY = np.iinfo(np.int64).max


def _row_fields(spec: EnvSpec) -> dict[str, Field]:
    return {
        "observation": Field((spec.stack,), "int64"),
        "next_observation": Field((spec.stack,), "int64"),
        "action": Field((), "int64"),
        "reward": Field((), "float32"),
        "discount": Field((), "float32"),
    }


def slot_bytes(spec: EnvSpec) -> int:
    """What a transition needs beside its frame: its row, id, oldest frame's id and weight."""
    return sum(field.nbytes for field in _row_fields(spec).values()) + 8 + 8 + 9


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
        self._rows = Ring("transitions", _row_fields(spec), capacity)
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
        return (
            self._tree.nbytes
            + self._oldest_frame.nbytes
            + sum(r.nbytes for r in self.rings.values())
        )

    def add(self, chunk: Chunk, limit: int | None = None) -> int:
        """Add the chunk's transitions, or only the first `limit` of them. Gives how many."""
        weights = self._weights(chunk.priority, f"actor {chunk.source}")[:limit]
        observation, next_observation = self._frames.add(chunk)
        rows = {
            "observation": observation,
            "next_observation": next_observation,
            "action": chunk.action,
            "reward": chunk.reward,
            "discount": chunk.discount,
        }
        ids = self._rows.append(select(rows, slice(limit)))
        self._admit(ids[-self._capacity :] % self._capacity, weights[-self._capacity :])
        return len(ids)

    def sample(self, batches: int, batch_size: int, progress: float = 0.0) -> Sample:
        # Stratified: each batch has one draw from each of `batch_size` equal shares of the total.
        fractions = (np.arange(batch_size) + self._rng.random((batches, batch_size))) / batch_size
        slots = self._tree.find(fractions.reshape(-1))
        chances = self._tree.weights[slots].reshape(batches, batch_size)
        importance = (chances.min(1, keepdims=True) / chances) ** self._beta
        rows = {name: column.take(slots, 0) for name, column in self._rows.columns.items()}
        return Sample(
            ids=self._rows.ids_in(slots),
            observation=self._frames.observations(rows["observation"]),
            action=rows["action"],
            reward=rows["reward"],
            discount=rows["discount"],
            next_observation=self._frames.observations(rows["next_observation"]),
            weight=importance.reshape(-1).astype(np.float32),
            progress=progress,
        )

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        weights = self._weights(priorities, "the learner")
        slots = ids % self._capacity
        held = (self._rows.ids[slots] == ids) & (self._oldest_frame[slots] != _EMPTY)
        self._tree.set(slots[held], weights[held])

    def state(self) -> State:
        """All but the rings' rows."""
        return {
            "counts": {name: ring.count for name, ring in self.rings.items()},
            "weights": self._tree.weights.take(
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
        weights = state["weights"]
        ids = np.arange(self.added - len(weights), self.added)
        slots, whole = ids % self._capacity, (weights > 0) & self._rows.holds(ids)
        for name in ("observation", "next_observation"):
            whole &= self._frames.holds(self._rows.columns[name][slots])
        power = self._alpha / state["alpha"] if state["alpha"] else 1
        self._admit(slots[whole], weights[whole] ** power)

    def _weights(self, priorities: Array, source: str) -> Array:
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise NotFiniteError(f"{source} sent a priority that is NaN, infinite or negative")
        return np.asarray(np.maximum(priorities, _MIN_PRIORITY, dtype=float) ** self._alpha)

    def _admit(self, slots: Array, weights: Array) -> None:
        frames = self._rows.columns["observation"][slots]
        oldest = np.where(frames == BLANK, _EMPTY, frames).min(1)
        self.size += int((self._oldest_frame[slots] == _EMPTY).sum())
        self._oldest_frame[slots] = oldest
        self._tree.set(slots, weights)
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
