"""A policy as one torch module, from raw observations to actions."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ..core.algorithms import TABULAR
from ..core.networks import Network, Tensors
from ..core.tables import StateIndex
from ..core.types import MASK, Arrays, EnvSpec
from ..envs.spaces import Library
from .agent import Agent

_TORCH = Library(torch, lambda tensor, dtype: tensor.to(getattr(torch, dtype)))


class Portable(nn.Module):
    actions: Tensor

    def __init__(self, agent: Agent, spec: EnvSpec, weights: Arrays) -> None:
        super().__init__()
        config, self._spaces, self._has_values = agent.config, agent.spaces, agent.has_values
        self.values: _Table | Network
        if config.family is TABULAR:
            self.values = _Table(StateIndex(spec, config.table), weights["table"])
        else:
            self.values = Network(spec, config.network, torch.device("cpu")).frozen()
            self.values.load(weights)
        space, table = agent.spaces.actions.space, agent.spaces.actions.table
        shape = (-1,) if isinstance(space, spaces.Tuple | spaces.Dict) else space.shape or ()
        self.register_buffer("actions", torch.tensor(table.reshape(len(table), *shape)))
        self.eval()

    def forward(self, obs: Any, action_mask: Tensor | None = None) -> dict[str, Tensor]:
        parts = [leaf.pick(obs) for leaf in self._spaces.leaves]
        fields = self._spaces.arrange(parts + [action_mask] * self._spaces.mask_is_in_info, _TORCH)
        q = self.values(self.values.inputs(fields))
        if MASK in fields:
            q = q.masked_fill(~fields[MASK], -torch.inf)
        return {"action": self.actions[q.argmax(1)]} | ({"q_values": q} if self._has_values else {})


class _Table(nn.Module):
    table: Tensor

    def __init__(self, index: StateIndex, table: Any) -> None:
        super().__init__()
        self._index = index
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32))

    def inputs(self, observation: Tensors) -> Tensor:
        columns, index = observation["state"].unbind(1), self._index
        row = torch.zeros_like(columns[0], dtype=torch.int64)
        for place, (column, size) in enumerate(zip(columns, index.sizes, strict=True)):
            if index.edges is not None:
                edges = torch.asarray(np.append(index.edges[place], np.inf))
                column = (column.double()[:, None] >= edges).sum(1)
            row = row * size + column
        return row

    def forward(self, rows: Tensor) -> Tensor:
        return self.table[rows]
