"""The queue takes the replay's place for agents that learn from each step once."""

from collections import deque

from ..core.budget import Budget
from ..core.config.settings import Config
from ..core.types import Array, Sample, Trajectory, Transitions, concatenate
from .store import Store, StoreSpec


class QueueSpec(StoreSpec):
    """Describes the queue. With a `max_policy_lag` above 0, actors play during updates."""

    def __init__(self, config: Config, max_policy_lag: int = 0) -> None:
        self.actors, self.max_policy_lag = config.actor_count, max_policy_lag

    def build(self, budget: Budget) -> "TrajectoryQueue":
        return TrajectoryQueue(self.actors, self.max_policy_lag or 0, budget)


class TrajectoryQueue(Store):
    """Hands the learner rounds of one trajectory from each actor. Each round makes one update."""

    def __init__(self, actors: int, max_policy_lag: int, budget: Budget) -> None:
        super().__init__(budget, rings={})
        self._waiting = [deque[Transitions[Array]]() for _ in range(actors)]
        self._max_lag = max_policy_lag
        self._version = 0  # of the weights that will learn from the next round

    def wants_experience(self) -> bool:
        return not self.halted and self._steps_left != 0

    def batches_ready(self) -> int:
        return int(all(self._waiting))

    def add(self, trajectory: Trajectory) -> bool:
        if not self.wants_experience():
            return False
        waiting = self._waiting[trajectory.source]
        lag = self._version + len(waiting) - trajectory.version
        if not len(waiting) <= lag <= self._max_lag:  # a part was replaced, so this is dropped
            return True
        count, left = len(trajectory.transitions), self._steps_left
        if left is not None and count > left:  # the budget ends within this round: it is not learnt
            self._steps += left
        else:
            self._steps += count
            waiting.append(trajectory.transitions)
        self.metrics.add("actors/weight_lag_updates", lag)
        return True

    def sample(self, wait: bool = True) -> Sample | None:
        if not self.batches_ready():
            return None
        with self.metrics.busy("replay"):
            transitions = concatenate([waiting.popleft() for waiting in self._waiting])
        self._version += 1
        self._samples += len(transitions)
        return Sample(transitions, self.progress)

    def follow(self, version: int) -> None:
        self._version = version
        for waiting in self._waiting:
            waiting.clear()
