"""Sampling in proportion to weights, a whole batch at a time."""

import math

import numpy as np

from ..core.types import Array

# A wide tree is shallow, and it is the number of NumPy calls that costs, not their length.
_FANOUT = 16


class SumTree:
    def __init__(self, capacity: int) -> None:
        self._levels: list[Array] = []  # leaves first; a row holds the children of one node
        nodes = capacity
        while not self._levels or nodes > 1:
            nodes = math.ceil(nodes / _FANOUT)
            self._levels.append(np.zeros((nodes, _FANOUT)))
        self.weights = self._levels[0].reshape(-1)[:capacity]
        """A view for reading. Write through `set`."""

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def set(self, slots: Array, weights: Array | float) -> None:
        self.weights[slots] = weights
        nodes = slots
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // _FANOUT
            if len(nodes) > len(children):  # as when a whole replay is restored
                nodes = np.arange(len(children))
            # Summed afresh, never adjusted by a difference, so rounding cannot build up.
            parents.reshape(-1)[nodes] = children[nodes].sum(1)

    def find(self, fractions: Array) -> Array:
        """The slot at each fraction, 0 to 1, of the total. It always has a weight above 0."""
        mass = fractions * self.total
        nodes = np.zeros(len(mass), np.int64)
        rows = np.arange(len(mass))
        edges = np.zeros((len(mass), _FANOUT + 1))
        for level in reversed(self._levels):
            np.cumsum(level[nodes], axis=1, out=edges[:, 1:])
            # Rounding may leave the mass at or past the last edge, where only empty slots lie.
            mass = np.minimum(mass, np.nextafter(edges[:, -1], 0))
            child = (edges[:, 1:] > mass[:, None]).argmax(1)
            mass -= edges[rows, child]
            nodes = nodes * _FANOUT + child
        return nodes
