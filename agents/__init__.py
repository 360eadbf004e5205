"""The agents, one file for each, and the names that an agent of your own needs.

docs/agents.md shows how to write one.
"""

from ..actors.adders import NStepAdder, TrajectoryAdder
from ..core.config.defaults import Task
from ..core.config.settings import (
    ChunkedActorsConfig,
    Config,
    NetworkAgentConfig,
    OffPolicyConfig,
    Section,
)
from ..core.protocols import Policy
from ..core.specs import MASK, Field
from ..core.types import Snapshot
from ..learner.optimizer import Optimizer, ParameterGroup
from ..learner.trainer import Batch, Trainer, Update
from ..models.inference import Inference
from ..models.network import Head
from ..replay.prioritized import ReplaySpec
from ..replay.queue import QueueSpec
from .base import Agent, NetworkAgent
from .distributions import ModePolicy
from .dqn import Apex, DQNConfig, DQNLearnerConfig, DQNNetworkConfig, DQNTrainer
from .policies import GreedyPolicy, SoftmaxPolicy

__all__ = [
    "MASK",
    "Agent",
    "Apex",
    "Batch",
    "ChunkedActorsConfig",
    "Config",
    "DQNConfig",
    "DQNLearnerConfig",
    "DQNNetworkConfig",
    "DQNTrainer",
    "Field",
    "GreedyPolicy",
    "Head",
    "Inference",
    "ModePolicy",
    "NStepAdder",
    "NetworkAgent",
    "NetworkAgentConfig",
    "OffPolicyConfig",
    "Optimizer",
    "ParameterGroup",
    "Policy",
    "QueueSpec",
    "ReplaySpec",
    "Section",
    "Snapshot",
    "SoftmaxPolicy",
    "Task",
    "Trainer",
    "TrajectoryAdder",
    "Update",
]
