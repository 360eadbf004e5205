"""What REINFORCE and actor-critic share: a softmax policy that follows weighted log-likelihoods."""

import torch
from torch import Tensor

from ..core.config import Config
from ..core.networks import Network
from ..core.targets import chosen, masked
from ..core.types import MASK, EnvSpec, Snapshot, State
from .algorithm import Algorithm
from .device import Transitions
from .optimizer import Optimizer


class PolicyGradient(Algorithm):
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        torch.default_generator.manual_seed(config.seed)
        self.actor = Network(spec, config.network, device)
        self._optimizer = Optimizer(self.actor, config.learner)
        self._entropy_bonus = config.policy.entropy_bonus

    def improve(self, batch: Transitions, credit: Tensor, rate: float) -> dict[str, Tensor]:
        """One step up the mean of credit * log pi(action | observation). credit: [batch]."""
        logits = self.actor(self.actor.inputs(batch.observation))
        log_pi = masked(logits, batch.observation.get(MASK)).log_softmax(1)
        entropy = -(log_pi.exp() * log_pi).sum(1).mean()
        loss = -(credit * chosen(log_pi, batch.action)).mean() - self._entropy_bonus * entropy
        norm = self._optimizer.step(loss, rate)
        if self.updates == 0:  # not sooner, since it changes the policy that played this batch
            self.actor.calibrate(batch.observation)
        self.actor.track(batch.observation)
        self.updates += 1
        return {"loss": loss.detach(), "entropy": entropy.detach(), "gradient_norm": norm}

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.actor.weights(), {})

    def state(self) -> State:
        return {
            "updates": self.updates,
            "actor": self.actor.weights(),
            "optimizer": self._optimizer.state(),
        }

    def restore(self, state: State) -> None:
        self.updates = state["updates"]
        self.actor.load(state["actor"])
        self._optimizer.restore(state["optimizer"])
