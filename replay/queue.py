"""In place of the replay, for algorithms that learn only from the current weights' experience."""

import numpy as np

from ..core.budget import Budget
from ..core.types import Array, Parcel, Sample, concatenate
from .store import Store


class RoundQueue(Store):
    """Gathers one parcel from each actor, and hands the round to the learner once.

    Round n is played by version n of the weights: each round makes one update.
    """

    def __init__(self, actors: int, budget: Budget) -> None:
        super().__init__(budget, rings={})
        self._actors = actors
        self._parcels: dict[int, Sample] = {}
        self._round = 0

    def wants_experience(self) -> bool:
        return not self.halted and self._steps_left != 0

    def batches_ready(self) -> int:
        return int(len(self._parcels) == self._actors)

    def offer(self, parcel: Parcel) -> bool:
        if not self.wants_experience():
            return False
        if parcel.version != self._round:  # a part was replaced: take it, and throw it away
            return True
        count, left = len(parcel.steps.ids), self._steps_left
        if left is not None and count > left:  # the budget ends within this round: it is not learnt
            self._steps += left
        else:
            self._steps += count
            self._parcels[parcel.source] = parcel.steps
        self.tally.add("actors/weight_lag_updates", 0)
        return True

    def take(self, patient: bool = True) -> Sample | None:
        if not self.batches_ready():
            return None
        with self.tally.busy("replay"):
            parts = [self._parcels.pop(source) for source in range(self._actors)]
            sample = Sample(
                ids=np.concatenate([part.ids for part in parts]),
                observation=concatenate([part.observation for part in parts]),
                action=np.concatenate([part.action for part in parts]),
                reward=np.concatenate([part.reward for part in parts]),
                discount=np.concatenate([part.discount for part in parts]),
                next_observation=concatenate([part.next_observation for part in parts]),
                weight=np.concatenate([part.weight for part in parts]),
                progress=self.progress,
            )
        self._round += 1
        self._samples += len(sample.ids)
        return sample

    def update_priorities(self, ids: Array, priorities: Array) -> None:
        """Nothing is kept, so nothing has a priority."""

    def follow(self, version: int) -> None:
        self._round = version
        self._parcels.clear()
