"""Deep Q-learning (Mnih et al. 2015), with double Q and importance weights as in Ape-X."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.config import Config
from ..core.networks import Network
from ..core.targets import chosen, munchausen_bonus, q_target, weighted_huber
from ..core.types import EnvSpec, Snapshot, State
from .algorithm import Algorithm, Update
from .device import Transitions
from .optimizer import Optimizer


class Batch(NamedTuple):
    """The input of one update, with everything that needs no gradient worked out."""

    inputs: list[Tensor]
    action: Tensor
    target: Tensor
    weight: Tensor


class DQN(Algorithm):
    """`apex`, `dqn` and `dueling-dqn` differ only in their settings."""

    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._batch_size = config.learner.batch_size
        self._target_period = config.updates_in(config.learner.target_period_steps)
        self._munchausen = config.learner.munchausen
        self._temperature = config.learner.munchausen_temperature if self._munchausen else 0.0
        torch.manual_seed(config.seed)
        self.online = Network(spec, config.network, device)
        self._target = copy.deepcopy(self.online).frozen()
        self._target_weights = self._target.weights()  # for snapshots, which outnumber syncs
        # Double Q reads a copy of the online network, which updates cannot change under it.
        self._selector = copy.deepcopy(self._target) if config.learner.double else None
        self._optimizer = Optimizer(self.online, config.learner)
        self._synced_at = 0.0  # in updates: when the last sync fell due
        self.target_syncs = 0

    def calibrate(self, transitions: Transitions) -> None:
        self.online.calibrate(transitions.observation)
        self._sync_target()

    def refresh(self) -> None:
        if self._selector:
            self._selector.copy_from(self.online)
        if (periods := (self.updates - self._synced_at) // self._target_period) > 0:
            self._sync_target()
            self._synced_at += periods * self._target_period
            self.target_syncs += 1

    def prepare(self, transitions: Transitions) -> list[Batch]:
        reached = self._target.inputs(transitions.next_observation)
        q_next = self._target(reached)
        q_selector = self._selector(reached) if self._selector else q_next
        reward, discount = transitions.reward, transitions.discount
        target = q_target(reward, discount, q_next, q_selector, self._temperature)
        inputs = self._target.inputs(transitions.observation)
        columns = (transitions.action, target, transitions.weight, *inputs)
        rows = zip(*(column.split(self._batch_size) for column in columns), strict=True)
        return [Batch(inputs, action, target, weight) for action, target, weight, *inputs in rows]

    def update(self, batch: Batch, learning_rate: float) -> Update:
        q_all, target = self.online(batch.inputs), batch.target
        if self._munchausen:  # from the online network, whose values are already at hand
            bonus = munchausen_bonus(q_all.detach(), batch.action, self._temperature)
            target = target + self._munchausen * bonus
        q = chosen(q_all, batch.action)
        loss = weighted_huber(q, target, batch.weight)
        norm = self._optimizer.step(loss, learning_rate)
        self.updates += 1

        q, loss = q.detach(), loss.detach()
        error = (target - q).abs()
        figures = {"loss": loss, "q": q.mean(), "td_error": error.mean(), "gradient_norm": norm}
        return Update(figures, error)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.online.weights(), self._target_weights)

    def state(self) -> State:
        return {
            "updates": self.updates,
            "synced_at": self._synced_at,
            "online": self.online.weights(),
            "target": self._target_weights,
            "optimizer": self._optimizer.state(),
        }

    def restore(self, state: State) -> None:
        self.updates, self._synced_at = state["updates"], state["synced_at"]
        self.online.load(state["online"])
        self._target.load(state["target"])
        self._target_weights = self._target.weights()
        self._optimizer.restore(state["optimizer"])

    def _sync_target(self) -> None:
        self._target.copy_from(self.online)
        self._target_weights = self._target.weights()
