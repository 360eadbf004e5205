"""Turns an actor's steps into parcels for the round queue."""

import numpy as np

from ..core.returns import n_step_windows
from ..core.types import Array, Arrays, EnvStep, Parcel, Sample, select, stack
from .shaping import Shaping


class ParcelPacker:
    """Holds nothing over: a step from older weights must not reach the next round.

    So the last windows of a parcel are shorter, and bootstrap from where play stopped.
    """

    def __init__(self, source: int, shaping: Shaping) -> None:
        self._source, self._shaping = source, shaping
        self._rounds: list[Arrays] = []
        self._seen: list[Arrays] = []
        self._reached: list[Arrays] = []

    def begin(self, observation: Arrays) -> None:
        self._observation = observation
        self._time: Array = np.zeros(len(next(iter(observation.values()))), np.int64)

    def add(self, action: Array, value: Array, step: EnvStep) -> None:
        self._rounds.append({"action": action, "time": self._time, **self._shaping.columns(step)})
        self._seen.append(self._observation)
        self._reached.append(step.reached)
        self._observation, self._time = step.observation, np.where(step.ended, 0, self._time + 1)

    def pack(self, version: int) -> Parcel:
        steps = stack(self._rounds)
        n_step = self._shaping.n_step
        windows = n_step_windows(steps["reward"], steps["discount"], steps["ends"], n_step)
        first = np.nonzero(np.ones_like(windows.complete))
        sample = Sample(
            ids=steps["time"][first],
            observation=select(stack(self._seen), first),
            action=steps["action"][first],
            reward=windows.reward[first].astype(np.float32),
            discount=windows.discount[first].astype(np.float32),
            next_observation=select(stack(self._reached), (windows.last[first], first[1])),
            weight=np.ones(len(first[0]), np.float32),
            progress=0.0,
        )
        self._rounds, self._seen, self._reached = [], [], []
        return Parcel(self._source, version, sample)
