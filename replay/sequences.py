"""The replay of an agent with a memory: each row is a sequence, with one priority."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.config.settings import OffPolicyConfig
from ..core.specs import EnvSpec, Field
from ..core.types import Array
from .buffer import PrioritizedBuffer
from .prioritized import ReplaySpec

_SPARE_ROWS = 2  # since the last sequence of each episode is short


class SequenceBuffer(PrioritizedBuffer):
    """Samples the steps of whole sequences, end to end and with no padding.

    The extras `state`, `length` and `burn_in` have a row for each sequence.
    """

    def _gather(self, slots: Array, importance: Array) -> dict[str, Any]:
        columns = {name: column.take(slots, 0) for name, column in self._rows.columns.items()}
        own = {name: columns.pop(name) for name in ("state", "length", "burn_in")}
        is_real = np.arange(columns["reward"].shape[1]) < own["length"][:, None]
        steps = {name: column[is_real] for name, column in columns.items()}
        return steps | own | {"importance": importance.repeat(own["length"])}


class SequenceReplaySpec(ReplaySpec):
    """Describes a replay of sequences. Its capacity and its batch size still count steps."""

    buffer_class = SequenceBuffer

    def __init__(
        self, config: OffPolicyConfig, env: EnvSpec, length: int, burn_in: int, state_width: int
    ) -> None:
        super().__init__(config, env)
        self.columns = {k: replace(x, shape=(length, *x.shape)) for k, x in self.columns.items()}
        self.columns |= dict.fromkeys(("length", "burn_in"), Field((), "int64"))
        self.columns["state"] = Field((state_width,), "float32")
        self.row_capacity = math.ceil(_SPARE_ROWS * config.replay.capacity / (length - burn_in))
        self.rows_per_batch = max(1, self.batch_size // length)
        self.frame_capacity += length * config.env_count
