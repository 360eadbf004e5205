"""Deep Q-learning (Mnih et al. 2015), with double Q and importance weights as in Ape-X."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.config import Config
from ..core.graphs import graphed
from ..core.networks import Network
from ..core.targets import chosen, masked, munchausen_bonus, q_target, weighted_huber
from ..core.types import MASK, EnvSpec, Snapshot, State
from .algorithm import Algorithm, Update
from .device import Transitions
from .optimizer import Optimizer
from .split_optimizer import SplitOptimizer

_WORTH_A_THREAD = 1_000_000  # weights in one layer


class Batch(NamedTuple):
    """The input of one update, with everything that needs no gradient worked out."""

    inputs: list[Tensor]
    action: Tensor
    target: Tensor
    weight: Tensor
    allowed: Tensor | None


class DQN(Algorithm):
    """`apex`, `dqn` and `dueling-dqn` differ only in their settings."""

    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._config, self._batch_size = config, config.learner.batch_size
        self._target_period = config.updates_in(config.learner.target_period_steps)
        self._munchausen = config.learner.munchausen
        self._temperature = config.learner.target_temperature
        torch.default_generator.manual_seed(config.seed)
        self.online = Network(spec, config.network, device)
        self._target = copy.deepcopy(self.online).frozen()
        self._target_weights = self._target.weights()  # for snapshots, which outnumber syncs
        # Double Q reads a copy of the online network, which updates cannot change under it.
        self._selector = copy.deepcopy(self._target) if config.learner.double else None
        self._optimizer = Optimizer(self.online, config.learner)
        self._rate = torch.zeros((), device=device)  # a graph would keep a number for good
        # A user's encoder may branch on its inputs, which a graph cannot.
        self._descend = self._step if config.network.encoder else graphed(self._step, device)
        self._synced_at = 0.0  # in updates: when the last sync fell due

    def use_a_second_core(self) -> None:
        layer = self.online.dense[0]
        assert isinstance(layer, torch.nn.Linear)
        if layer.weight.numel() >= _WORTH_A_THREAD and not self._config.network.encoder:
            self._optimizer = SplitOptimizer(self.online, self._config.learner, layer)

    def calibrate(self, transitions: Transitions) -> None:
        self.online.calibrate(transitions.observation)
        self._sync_target(transitions)

    def refresh(self, transitions: Transitions) -> None:
        if (periods := (self.updates - self._synced_at) // self._target_period) > 0:
            self._sync_target(transitions)
            self._synced_at += periods * self._target_period
        if self._selector:
            self._selector.copy_from(self.online)

    def prepare(self, transitions: Transitions) -> list[Batch]:
        reached = self._target.inputs(transitions.next_observation)
        q_next = self._target(reached)
        q_selector = self._selector(reached) if self._selector else q_next
        q_selector = masked(q_selector, transitions.next_observation.get(MASK))
        reward, discount = transitions.reward, transitions.discount
        target = q_target(reward, discount, q_next, q_selector, self._temperature)
        inputs = self._target.inputs(transitions.observation)
        action, weight, allowed = (
            transitions.action,
            transitions.weight,
            transitions.observation.get(MASK),
        )
        batches = []
        for start in range(0, len(action), self._batch_size):
            rows = slice(start, start + self._batch_size)
            mask = None if allowed is None else allowed[rows]
            batches.append(
                Batch([x[rows] for x in inputs], action[rows], target[rows], weight[rows], mask)
            )
        return batches

    def update(self, batch: Batch, learning_rate: float) -> Update:
        self._rate.fill_(learning_rate)
        update = self._descend(batch)
        self.updates += 1
        return update

    def _step(self, batch: Batch) -> Update:
        q_all, target = self.online(batch.inputs), batch.target
        if self._munchausen:  # from the online network, whose values are already at hand
            choices = masked(q_all.detach(), batch.allowed)
            bonus = munchausen_bonus(choices, batch.action, self._temperature)
            target = target + self._munchausen * bonus
        q, scaled = chosen(q_all, batch.action), self.online.in_own_units
        loss = weighted_huber(scaled(q), scaled(target), batch.weight)
        norm = self._optimizer.step(loss, self._rate)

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

    def close(self) -> None:
        self._optimizer.close()

    def _sync_target(self, transitions: Transitions) -> None:
        """The scales move only here, so the two networks always read an observation alike."""
        self.online.track(transitions.observation, transitions.reward)
        self._target.copy_from(self.online)
        self._target_weights = self._target.weights()
