"""The module behind each `--algo`."""

from collections.abc import Callable

import torch

from ..core import algorithms
from ..core.config import Config
from ..core.types import EnvSpec
from .actor_critic import ActorCritic
from .algorithm import Algorithm
from .dqn import DQN
from .q_learning import QLearning
from .reinforce import Reinforce

_BY_FAMILY: dict[algorithms.Family, Callable[[Config, EnvSpec, torch.device], Algorithm]] = {
    algorithms.DEEP_Q: DQN,
    algorithms.TABULAR: QLearning,
    algorithms.REINFORCE: Reinforce,
    algorithms.ACTOR_CRITIC: ActorCritic,
}


def make_algorithm(config: Config, spec: EnvSpec, device: torch.device) -> Algorithm:
    return _BY_FAMILY[config.family](config, spec, device)
