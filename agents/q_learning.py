"""Tabular Q-learning (Sutton and Barto 2018, section 6.5)."""

import math
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import AfterValidator, model_validator
from torch import Tensor, nn

from ..actors.adders import Adder, TrajectoryAdder
from ..core.config.defaults import Task
from ..core.config.settings import (
    ChunkedActorsConfig,
    Config,
    Count,
    NStep,
    Real,
    Section,
    Settings,
)
from ..core.errors import RefusedError
from ..core.protocols import Policy
from ..core.specs import MASK, EnvSpec
from ..core.types import Array, Arrays, Snapshot, State
from ..learner.trainer import Batch, Trainer, Update
from ..models.encoders import Tensors
from .base import BYTES_PER_WEIGHT, Agent
from .policies import ExplorationConfig, ExploringPolicy, GreedyPolicy

MAX_STATES = 1_000_000

_DEFAULTS: Settings = {
    "n_step": 1,
    "env.flatten": True,
    "exploration.start": 0.99,
    "exploration.base": 0.05,
    "exploration.spread": 0,
    "exploration.decay_share": 0.3,
    "learner.learning_rate": 0.2,
    "learner.ramp_updates": 1,
    "learner.final_learning_rate_share": 1,
    "learner.device": "cpu",
}
_BY_KIND: dict[str, Settings] = {
    "gridworld": {"gamma": 0.8},
    # Position, speed, angle and angular speed.
    "cartpole": {"table.bins": [[-2.4, 2.4, 3], [-1.5, 1.5, 3], [-0.21, 0.21, 8], [-1.5, 1.5, 8]]},
}


def _rising(bins: tuple[float, float, int]) -> tuple[float, float, int]:
    if bins[0] >= bins[1]:
        raise ValueError("low should be below high")
    return bins


class TableConfig(Section):
    """Says how continuous observations become rows of the table."""

    bins: tuple[Annotated[tuple[Real, Real, Count], AfterValidator(_rising)], ...] = ()
    """For each continuous number observed: [low, high, count] of equal bins."""


class QLearningConfig(Config):
    """Holds the settings of `q-learning`."""

    n_step: NStep = 3
    actors: ChunkedActorsConfig = ChunkedActorsConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    table: TableConfig = TableConfig()

    @model_validator(mode="after")
    def _has_a_possible_alpha(self) -> Self:
        if self.learner.learning_rate > 1:
            raise ValueError("learner.learning_rate is Q-learning's alpha, so it is at most 1")
        return self


class StateIndex:
    """Numbers the states: discrete observations as they are, and continuous ones by bins."""

    def __init__(self, spec: EnvSpec, config: TableConfig) -> None:
        if spec.has_images:
            raise RefusedError(
                "q-learning keeps a row for each state, and images have too many states ever "
                "to see one twice; use dqn or apex"
            )
        if len(spec.network_fields) > 1 or len(next(iter(spec.network_fields.values())).shape) > 1:
            raise RefusedError("q-learning needs env.flatten=true for these observations")
        ((self._name, field),) = spec.network_fields.items()
        self.edges: list[Array] | None = None
        if field.categories:
            self.sizes = field.categories
        elif len(config.bins) == field.shape[0]:
            self.sizes = tuple(count for _, _, count in config.bins)
        else:
            raise RefusedError(
                f"q-learning needs table.bins, a [low, high, count] for each of the observation's "
                f"{field.shape[0]} numbers; there are {len(config.bins)}"
            )
        self.states = math.prod(self.sizes)
        if self.states > MAX_STATES:
            raise RefusedError(
                f"q-learning would need {self.states:,} rows, and its limit is {MAX_STATES:,}"
            )
        if not field.categories:
            self.edges = [np.linspace(low, high, n + 1)[1:-1] for low, high, n in config.bins]

    def rows(self, observation: Arrays) -> Array:
        columns = list(observation[self._name].T)
        if self.edges is not None:  # the outer bins take all that lies beyond them
            columns = [np.digitize(x, edges) for x, edges in zip(columns, self.edges, strict=True)]
        return np.asarray(np.ravel_multi_index(tuple(columns), self.sizes))


class Table:
    """Looks up Q-values for a policy."""

    def __init__(self, index: StateIndex) -> None:
        self._index = index

    def load(self, weights: Arrays) -> None:
        self._table = weights["table"]

    def __call__(self, observation: Arrays) -> Array:
        return np.asarray(self._table[self._index.rows(observation)])


class ExportedTable(nn.Module):
    """Does what `Table` does, in operations that torch can export."""

    table: Tensor

    def __init__(self, index: StateIndex, table: Array) -> None:
        super().__init__()
        self._index = index
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def preferences(self, observation: Tensors) -> Tensor:
        columns, index = observation["state"].unbind(1), self._index
        row = torch.zeros_like(columns[0], dtype=torch.int64)
        for place, (column, size) in enumerate(zip(columns, index.sizes, strict=True)):
            if index.edges is not None:
                edges = torch.asarray(np.append(index.edges[place], np.inf))
                column = (column.double()[:, None] >= edges).sum(1)
            row = row * size + column
        return self.table[row]


class TieBreakingPolicy(ExploringPolicy):
    """Breaks ties at random, or every state that is not yet seen would get the first action."""

    def choose(self, preferences: Array, rng: np.random.Generator) -> tuple[Array, Arrays]:
        return super().choose(preferences + 1e-9 * rng.random(preferences.shape), rng)


class TableTrainer(Trainer):
    """Updates the table one step after another, each seeing what the last has changed."""

    def __init__(self, index: StateIndex, actions: int) -> None:
        self._index, self._table = index, np.zeros((index.states, actions))

    def update(self, batch: Batch, learning_rate: float) -> Update:
        steps = batch.map(lambda tensor: tensor.numpy(force=True))
        states, next_states = map(self._index.rows, (steps.observation, steps.next_observation))
        columns = (states, steps.action, steps.reward, steps.discount, next_states)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        q, errors, masks = self._table, [], steps.next_observation.get(MASK)
        for step, (s, a, reward, discount, s_next) in enumerate(rows):
            choices = q[s_next] if masks is None else q[s_next][masks[step]]
            errors.append(reward + discount * choices.max() - q[s, a])
            q[s, a] += learning_rate * errors[-1]
        self.updates += 1
        error, value = torch.tensor(errors), torch.tensor(q[states].max(1).mean())
        return Update({"loss": error.square().mean(), "q": value, "td_error": error.abs().mean()})

    def snapshot(self) -> Snapshot:
        return Snapshot(self.updates, self.state(), {})

    def state(self) -> State:
        return {"table": self._table.copy()}

    def start_from(self, policy: Arrays, state: State) -> None:
        self.restore(policy)

    def restore(self, state: State) -> None:
        self._table = state["table"].copy()


class QLearning(Agent[QLearningConfig]):
    """Keeps a Q-value for each state and action."""

    config_class = QLearningConfig
    has_q_values = True

    def __init__(self, config: QLearningConfig, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self._index = StateIndex(spec, config.table)

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        return _DEFAULTS | _BY_KIND.get(task.kind, {})

    def training_policy(self, actor: int, device: torch.device) -> Policy:
        return TieBreakingPolicy(Table(self._index), self.config, self.config.exploration, actor)

    def evaluation_policy(self, device: torch.device) -> Policy:
        return GreedyPolicy(Table(self._index), self.config.eval.epsilon)

    def adder(self, actor: int, policy: Policy) -> Adder:
        return TrajectoryAdder(actor, self.config, self.config.n_step)

    def trainer(self, device: torch.device) -> Trainer:
        return TableTrainer(self._index, self.spec.action_count)

    def exported(self, weights: Arrays) -> nn.Module:
        return ExportedTable(self._index, weights["table"])

    def memory(self, rows: int) -> dict[str, int]:
        cells = self._index.states * self.spec.action_count
        return {"the table (table.bins)": BYTES_PER_WEIGHT * cells}
