"""What REINFORCE and actor-critic share: a softmax policy that follows weighted log-likelihoods."""

from pydantic import Field
from torch import Tensor

from ..core.config.settings import NetworkAgentConfig, Real, Section, Settings
from ..core.specs import MASK
from ..core.types import Arrays, Snapshot, State
from ..learner.optimizer import Optimizer
from ..learner.trainer import Batch, Trainer
from ..models.network import Network
from .losses import chosen, masked

SOFTMAX_DEFAULTS: Settings = {"network.layer_norm": False, "learner.ramp_updates": 1}


class PolicyConfig(Section):
    """Describes the objective of a softmax policy."""

    entropy_bonus: Real = Field(default=0.0, ge=0)
    """Weight of the policy's entropy in its objective."""


class PolicyGradientConfig(NetworkAgentConfig):
    """Holds the settings of an agent that learns a softmax policy."""

    policy: PolicyConfig = PolicyConfig()


class PolicyGradientTrainer(Trainer):
    """Trains the policy's network. A subclass says what each step's advantage is."""

    def __init__(self, config: PolicyGradientConfig, network: Network) -> None:
        self.config, self.actor = config, network
        self._optimizer = Optimizer(network, config.learner)

    def improve(self, batch: Batch, advantage: Tensor, rate: float) -> dict[str, Tensor]:
        """Take one step up the mean of advantage * log pi(action). advantage: [batch]."""
        logits = self.actor.preferences(batch.observation)
        log_pi = masked(logits, batch.observation.get(MASK)).log_softmax(1)
        entropy, bonus = -(log_pi.exp() * log_pi).sum(1).mean(), self.config.policy.entropy_bonus
        loss = -(advantage * chosen(log_pi, batch.action)).mean() - bonus * entropy
        norm = self._optimizer.step(loss, rate)
        # It is not done sooner, since it changes the policy that played this batch.
        if self.updates == 0 and not self.config.init:
            self.actor.encoder.calibrate(batch.observation)
        self.actor.track(batch.observation)
        self.updates += 1
        return {"loss": loss.detach(), "entropy": entropy.detach(), "gradient_norm": norm}

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.actor.weights(), {})

    def state(self) -> State:
        return {"actor": self.actor.weights(), "optimizer": self._optimizer.state()}

    def start_from(self, policy: Arrays, state: State) -> None:
        self.restore(state | {"actor": policy})

    def restore(self, state: State) -> None:
        self.actor.load(state["actor"])
        self._optimizer.restore(state["optimizer"])
