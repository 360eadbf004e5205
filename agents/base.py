"""The one seam between an algorithm and everything that runs it."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import torch
from torch import nn

from ..actors.adders import Adder, TrajectoryAdder
from ..core.config.defaults import Task
from ..core.config.loading import declares
from ..core.config.settings import Config, NetworkAgentConfig, OffPolicyConfig, Settings
from ..core.protocols import Policy
from ..core.specs import EnvSpec
from ..core.types import Arrays
from ..envs.probe import refusing
from ..learner.trainer import Trainer
from ..models.encoders import UserEncoder
from ..models.inference import Inference
from ..models.network import CPU, Head, Network
from ..models.shapes import check_convolutions, network_size
from ..replay.queue import QueueSpec
from ..replay.store import StoreSpec
from .policies import GreedyPolicy

C = TypeVar("C", bound=Config)
N = TypeVar("N", bound=NetworkAgentConfig)

# The online, target and acting networks, the gradient, Adam's moments, snapshots and a checkpoint.
BYTES_PER_WEIGHT = 16 * 4


class Algorithm(Generic[C]):
    """Declares the settings that an algorithm reads, and its defaults for them."""

    config_class: ClassVar[type[Config]] = Config

    def __init__(self, config: C, spec: EnvSpec) -> None:
        self.config, self.spec = config, spec

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        """Give the settings that go over the environment's own defaults."""
        return {}

    @classmethod
    def warm_start_defaults(cls, task: Task) -> Settings:
        """Give what goes over those with `--init`, so that early updates do not undo the policy."""
        updates = 1_000 if issubclass(cls.config_class, OffPolicyConfig) else 10
        return {"learner.ramp_updates": updates, "exploration.start": 0.5}

    @classmethod
    def reads(cls, setting: str) -> bool:
        return declares(cls.config_class, setting)

    @classmethod
    def takes(cls, spec: EnvSpec) -> bool:
        """Say whether it can choose this environment's kind of action."""
        return spec.is_numbered

    @classmethod
    def fits_episodes(cls, task: Task) -> bool:
        """Say whether `defaults` reads `traits.episode_steps`, which takes some play to measure."""
        return False

    def check(self) -> None:
        """Raise `RefusedError` if this environment cannot be learnt. A run has not begun yet."""


class Agent(Algorithm[C], ABC):
    """Supplies each piece of a run that depends on the algorithm. Every process makes its own.

    Unless it says otherwise, an agent learns once from what the current weights played.
    """

    has_q_values = False
    """Whether its policies' preferences are Q-values, and not logits."""

    @property
    def cores_per_actor(self) -> int:
        """Give the cores that one busy actor and its share of a CPU learner use."""
        return 4

    @property
    def learner_threads(self) -> int | None:
        """Give the most threads that a CPU learner gains from, or None for all that there are."""
        return None if self.spec.has_images else 1

    @abstractmethod
    def training_policy(self, actor: int, device: torch.device) -> Policy:
        """Give the policy that rollout actor number `actor` explores with."""

    @abstractmethod
    def evaluation_policy(self, device: torch.device) -> Policy:
        """Give the policy that is scored, rendered and loaded."""

    def adder(self, actor: int, policy: Policy) -> Adder:
        """Give what turns the steps of a training policy into stored experience."""
        return TrajectoryAdder(actor, self.config)

    def store(self) -> StoreSpec:
        """Describe where that experience waits for the learner."""
        return QueueSpec(self.config)

    @abstractmethod
    def trainer(self, device: torch.device) -> Trainer:
        """Give what makes the updates."""

    @abstractmethod
    def exported(self, weights: Arrays) -> nn.Module:
        """Give a module whose `preferences` method does what the evaluation policy's does."""

    def memory(self, rows: int) -> dict[str, int]:
        """Estimate its bytes, by what they are for, when it learns from `rows` steps at once."""
        return {}


class NetworkAgent(Agent[N]):
    """Acts by a network that has one preference for each action, and is scored on the highest."""

    def head(self, width: int) -> Head:
        """Give the network's last layer, for a core of this width."""
        return Head(width, self.spec.action_count)

    def network(self, device: torch.device = CPU) -> Network:
        return Network(self.spec, self.config.network, self.head, device)

    def evaluation_policy(self, device: torch.device) -> Policy:
        return GreedyPolicy(Inference(self.network(device)), self.config.eval.epsilon)

    def exported(self, weights: Arrays) -> nn.Module:
        network = self.network().frozen()
        network.load(weights)
        return network

    def check(self) -> None:
        if reference := self.config.network.encoder:
            with refusing(f"the encoder {reference!r}"):
                UserEncoder(reference, self.spec.network_fields)
        else:
            check_convolutions(self.config.network, self.spec)

    def memory(self, rows: int) -> dict[str, int]:
        weights, activations = network_size(self.config.network, self.spec)
        each_row = 4 * self.spec.frame_bytes * self.spec.stack + 8 * activations
        return {
            f"a network of {weights:,} weights (network.hidden)": BYTES_PER_WEIGHT * weights,
            f"learning from {rows:,} steps at once (learner.batch_size)": rows * each_row,
        }
