"""What the agents with a memory share: its setting, and a policy that carries the state."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from ..core.config.defaults import Task
from ..core.config.settings import NetworkConfig, Whole
from ..core.metrics import Metrics
from ..core.protocols import Policy
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, Snapshot
from ..models.inference import Inference
from ..models.memory import STATE, RecurrentNetwork, last_step
from ..models.network import Network
from .policies import Model

_USUAL_EPISODE_STEPS = 32


class MemoryNetworkConfig(NetworkConfig):
    """Adds a memory to the network's settings."""

    memory: Whole = Field(default=0, ge=0, le=4_096)
    """A GRU of this many units follows the dense layers. At 0 there is none."""


def episode_steps(task: Task) -> int:
    """Give the steps that a memory should span to reach back to an episode's start."""
    return (task.traits and task.traits.episode_steps) or _USUAL_EPISODE_STEPS


class _RecurrentInference(Inference):
    """Takes the next memory off the network's outputs, and keeps it."""

    def __init__(self, network: RecurrentNetwork, whole: bool) -> None:
        super().__init__(network, whole)
        self._units = network.units

    def __call__(self, observation: Arrays) -> Array:
        outputs = super().__call__(observation)
        self.memory = outputs[:, -self._units :]
        return outputs[:, : -self._units]


class MemoryPolicy(Policy):
    """Gives another policy a memory. The state that each action was chosen in is its extra."""

    def __init__(
        self,
        network: RecurrentNetwork,
        spec: EnvSpec,
        make_policy: Callable[[Model], Policy],
        whole: bool = False,
    ) -> None:
        """`whole` is as for `Inference`."""
        self._model, self._spec = _RecurrentInference(network, whole), spec
        self._policy, self._width = make_policy(self._model), network.state_width

    def load(self, snapshot: Snapshot) -> None:
        self._policy.load(snapshot)

    def initial_state(self, count: int) -> Arrays:
        return {STATE: np.zeros((count, self._width), np.float32)}

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        action, extras, _ = self._policy.act(observation | state, {}, rng)
        return action, extras | {"state": state[STATE]}, self.state_after(action)

    def preferences(self, observation: Arrays) -> Array:
        """Unless the observation has a state beside it, it is taken for an episode's first."""
        count = len(next(iter(observation.values())))
        return self._policy.preferences(self.initial_state(count) | observation)

    def state_after(self, action: Array) -> Arrays:
        """Give the state that follows the last `preferences` if `action` is taken."""
        taken = last_step(self._spec, action, np.zeros(len(action)))
        return {STATE: np.concatenate([self._model.memory, taken], 1)}

    def observe(self, state: Arrays, reward: Array) -> Arrays:
        rewarded = state[STATE].copy()
        rewarded[:, -1] = reward
        return {STATE: rewarded}

    def set_progress(self, progress: float, metrics: Metrics) -> None:
        self._policy.set_progress(progress, metrics)

    def set_rank(self, rank: int, actors: int) -> None:
        self._policy.set_rank(rank, actors)

    def set_rows(self, places: list[int]) -> None:
        self._policy.set_rows(places)


def policy_for(
    network: Network, spec: EnvSpec, make_policy: Callable[[Model], Policy], whole: bool = False
) -> Policy:
    """Give a policy that acts by `network`, and carries its memory if it has one."""
    if isinstance(network, RecurrentNetwork):
        return MemoryPolicy(network, spec, make_policy, whole)
    return make_policy(Inference(network, whole))
