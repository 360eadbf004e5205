"""Deep Q-learning (Mnih et al. 2015), with double Q and importance weights as in Ape-X."""

import copy

import torch

from ..core.config import Config
from ..core.networks import QNetwork
from ..core.targets import chosen, q_target, weighted_huber
from ..core.types import EnvSpec, Snapshot, State
from .algorithm import Update
from .device import Batch


class DQN:
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._config = config.learner
        self._steps_per_update = config.learner.batch_size / config.replay.samples_per_step
        torch.manual_seed(config.seed)
        self.online = QNetwork(spec, config.network, device)
        self.target = copy.deepcopy(self.online).frozen()
        self._target_weights = self.target.weights()  # for snapshots, which far outnumber syncs
        self._optimizer = torch.optim.Adam(
            self.online.parameters(), eps=self._config.adam_epsilon, fused=True
        )
        self.updates = 0
        self.target_syncs = 0

    def update(self, batch: Batch, learning_rate: float) -> Update:
        with torch.no_grad():
            reached = self.online.inputs(batch.next_observation)
            q_next = self.target(reached)
            q_selector = self.online(reached) if self._config.double else q_next
            target = q_target(batch.reward, batch.discount, q_next, q_selector)
        q = chosen(self.online(self.online.inputs(batch.observation)), batch.action)
        loss = weighted_huber(q, target, batch.weight)

        self._optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(
            self.online.parameters(), self._config.max_gradient_norm, foreach=True
        )
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self.updates += 1
        self._sync_target_when_due()

        error = (target - q.detach()).abs()
        figures = {"loss": loss, "q": q.mean(), "td_error": error.mean(), "gradient_norm": norm}
        return Update(error, {name: value.detach() for name, value in figures.items()})

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.online.weights(), self._target_weights)

    def state(self) -> State:
        moments = self._optimizer.state_dict()["state"]
        return {
            "updates": self.updates,
            "target_syncs": self.target_syncs,
            "online": self.online.weights(),
            "target": self._target_weights,
            "optimizer": {
                str(index): {name: x.to("cpu", copy=True).numpy() for name, x in slots.items()}
                for index, slots in moments.items()
            },
        }

    def restore(self, state: State) -> None:
        self.updates, self.target_syncs = state["updates"], state["target_syncs"]
        self.online.load(state["online"])
        self.target.load(state["target"])
        self._target_weights = self.target.weights()
        parameters = list(self.online.parameters())
        moments = {
            int(index): {
                # The fused kernel reads memory in order, so a moment is laid out as its weight is.
                name: torch.empty_like(parameters[int(index)]).copy_(torch.tensor(x))
                if x.ndim
                else torch.tensor(x)
                for name, x in slots.items()
            }
            for index, slots in state["optimizer"].items()
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def _sync_target_when_due(self) -> None:
        due = int(self.updates * self._steps_per_update // self._config.target_period_steps)
        if due > self.target_syncs:
            self.target.load_state_dict(self.online.state_dict())
            self._target_weights = self.target.weights()
            self.target_syncs = due
