"""Tabular Q-learning (Sutton and Barto 2018, section 6.5)."""

import numpy as np
import torch

from ..core.config import Config
from ..core.tables import StateIndex
from ..core.types import MASK, EnvSpec, Snapshot, State
from .algorithm import Algorithm, Update
from .device import Transitions


class QLearning(Algorithm):
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._index = StateIndex(spec, config.table)
        self._table = np.zeros((self._index.states, spec.actions))

    def update(self, batch: Transitions, learning_rate: float) -> Update:
        """One step after another, each seeing what the last has changed."""
        states, next_states = (
            self._index.rows({name: x.numpy(force=True) for name, x in seen.items()})
            for seen in (batch.observation, batch.next_observation)
        )
        columns = (states, batch.action, batch.reward, batch.discount, next_states)
        steps = zip(*(column.tolist() for column in columns), strict=True)
        q, errors, masks = self._table, [], batch.next_observation.get(MASK)
        for step, (s, a, reward, discount, s_next) in enumerate(steps):
            choices = q[s_next] if masks is None else q[s_next][masks[step].numpy(force=True)]
            errors.append(reward + discount * choices.max() - q[s, a])
            q[s, a] += learning_rate * errors[-1]
        self.updates += 1

        error = torch.tensor(errors)
        value = torch.tensor(q[states].max(1).mean())
        return Update({"loss": error.square().mean(), "q": value, "td_error": error.abs().mean()})

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, {"table": self._table.copy()}, {})

    def state(self) -> State:
        return {"updates": self.updates, "table": self._table.copy()}

    def restore(self, state: State) -> None:
        self.updates, self._table = state["updates"], state["table"].copy()
