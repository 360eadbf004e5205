"""Averages the learner's weights over time, which gives a steadier policy than any one update."""

from ..core.types import Arrays, Snapshot, State

_SAMPLES_PER_HORIZON = 16


class WeightAverage:
    """Forgets old weights over a horizon that is a share of the updates so far.

    So one setting suits a run of any length (Shamir and Zhang 2013, section 5).
    """

    def __init__(self, horizon_share: float, first: Snapshot) -> None:
        self._share, self._weights, self._version = horizon_share, first.online, first.version

    def is_due(self, updates: int) -> bool:
        return updates - self._version >= self._share * updates / _SAMPLES_PER_HORIZON

    def add(self, snapshot: Snapshot) -> None:
        self._weights, self._version = self.including(snapshot), snapshot.version

    def including(self, snapshot: Snapshot) -> Arrays:
        """Give what the average would be if `snapshot` were added."""
        newest, horizon = snapshot.online, self._share * snapshot.version
        if (updates := snapshot.version - self._version) >= horizon:
            return newest
        averaged = {name: array.copy() for name, array in self._weights.items()}
        for name, array in averaged.items():
            array += updates / horizon * (newest[name] - array)
        return averaged

    def state(self) -> State:
        return {"weights": self._weights, "version": self._version}

    def restore(self, state: State) -> None:
        self._weights, self._version = state["weights"], state["version"]
