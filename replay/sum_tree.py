"""Samples in proportion to priorities, a whole batch at a time."""

import math

import numpy as np

from ..core.types import Array

# A wide tree is shallow, and it is the number of NumPy calls that costs, not their length.
_FANOUT = 16
_MAX_ROOTS = 4_096  # few enough to sum afresh for each search
_ONES = np.ones(_FANOUT)
_ALMOST_ONE = 1 - 2**-52


class SumTree:
    """Finds slots in proportion to their values, in time that grows with the logarithm."""

    def __init__(self, capacity: int) -> None:
        self._levels: list[Array] = []  # leaves first; a row holds the children of one node
        nodes = capacity
        while not self._levels or nodes > _MAX_ROOTS:
            nodes = math.ceil(nodes / _FANOUT)
            self._levels.append(np.zeros((nodes, _FANOUT)))
        self._roots = np.zeros(nodes)
        self.values = self._levels[0].reshape(-1)[:capacity]
        """A view for reading. Write through `set`."""

    @property
    def total(self) -> float:
        return float(self._roots.sum())

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in (*self._levels, self._roots))

    def set(self, slots: Array, values: Array | float) -> None:
        self.values[slots] = values
        nodes = slots
        for children, parents in zip(self._levels, (*self._levels[1:], self._roots), strict=True):
            nodes = nodes // _FANOUT
            if len(nodes) > len(children):  # as when a whole replay is restored
                nodes = np.arange(len(children))
            # Summed afresh, never adjusted by a difference, so rounding cannot build up.
            parents.reshape(-1)[nodes] = children.take(nodes, 0) @ _ONES

    def find(self, fractions: Array) -> Array:
        """The slot at each fraction, 0 to 1, of the total. It always has a value above 0."""
        ends = np.concatenate([[0], self._roots.cumsum()])
        mass = np.minimum(fractions, _ALMOST_ONE) * ends[-1]
        nodes: Array = ends.searchsorted(mass, "right") - 1
        mass -= ends[nodes]
        columns = np.arange(len(mass))
        edges = np.zeros((_FANOUT + 1, len(mass)))  # a column a search, so that rows add quickly
        for level in reversed(self._levels):
            for child, values in enumerate(level.take(nodes, 0).T):
                np.add(edges[child], values, out=edges[child + 1])
            # Rounding may leave the mass at or past the last edge, where only empty slots lie.
            mass = np.minimum(mass, edges[-1] * _ALMOST_ONE)
            children = (edges[1:] <= mass).sum(0, np.uint8)
            mass -= edges[children, columns]
            nodes = nodes * _FANOUT + children
        return nodes
