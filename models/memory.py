"""A GRU that gives a network a memory, of observations and of its own last action and reward.

An episode's state is one row: the GRU's memory, then the last action's elements, then the last
reward. A discrete element is stored plus 1, so a row of zeros is the state before any step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..core.config.settings import NetworkConfig
from ..core.specs import EnvSpec
from ..core.types import NUMPY, Array, Library, Transitions
from .encoders import Tensors
from .gru import unroll
from .network import CPU, TORCH, Head, Network
from .normalizers import InputNormalizer

STATE = "$state"
"""A network with a memory finds each row's state under this name, beside the observation."""
_GATE_BIASES = (-2.0, 4.0)  # so that at first the units keep things for 1 to 50 steps


def last_step(spec: EnvSpec, action: Any, reward: Any, library: Library = NUMPY) -> Any:
    """Give the end of the state that follows a step: [batch, elements + 1]."""
    count, row = len(spec.choices), library.cast(action.reshape(action.shape[0], -1), "float32")
    parts = [
        row[:, :count] + 1,
        row[:, count:].clip(-1, 1),
        library.cast(reward, "float32")[:, None],
    ]
    return library.module.concatenate(parts, 1)


@dataclass(frozen=True)
class Sequences:
    """Describes rows that are runs of consecutive steps, end to end."""

    lengths: Array
    memory: Tensor
    """Holds what each sequence starts with: [sequences, units]."""
    last_step: Tensor
    """Holds the action and the reward before each row."""

    @classmethod
    def of_steps(
        cls, spec: EnvSpec, steps: Transitions[Tensor], lengths: Array, states: Tensor
    ) -> tuple[Self, Tensors, Tensor]:
        """Give each sequence one more row, for where it ends. `states` are those at their starts.

        Also give the rows' observations, and the row of each step. The row after is where it led.
        """
        rows = np.arange(len(steps)) + np.arange(len(lengths)).repeat(lengths)
        firsts = (lengths + 1).cumsum() - lengths - 1
        own, first = (torch.from_numpy(each).to(states.device) for each in (rows, firsts))

        def closed(at_firsts: Tensor, after_steps: Tensor) -> Tensor:
            joined = after_steps.new_empty(len(rows) + len(firsts), *after_steps.shape[1:])
            joined[first], joined[own + 1] = at_firsts, after_steps
            return joined

        starts = first - torch.arange(len(first), device=first.device)
        seen = {
            k: closed(x[starts], steps.next_observation[k]) for k, x in steps.observation.items()
        }
        outcomes = last_step(spec, steps.action, steps.reward, TORCH)
        memory, before = states.tensor_split([-outcomes.shape[1]], 1)
        return cls(lengths + 1, memory, closed(before, outcomes)), seen, own

    def pick(self, chosen: Array) -> tuple[Self, Tensor]:
        """Give some of the sequences, and their rows."""
        lengths, starts = self.lengths[chosen], (self.lengths.cumsum() - self.lengths)[chosen]
        rows = torch.from_numpy(starts.repeat(lengths) + places(lengths)).to(self.memory.device)
        return type(self)(lengths, self.memory[chosen], self.last_step[rows]), rows


def places(lengths: Array) -> Array:
    """Give each row's place in its own sequence, from 0."""
    return np.asarray(np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths))


class RecurrentCore(nn.Module):
    """Runs a GRU in fp32, over features and the last step."""

    elements: Tensor
    choices: Tensor

    def __init__(self, width: int, units: int, spec: EnvSpec, clips_rewards: bool) -> None:
        super().__init__()
        self._count, self._clips_rewards = len(spec.choices), clips_rewards
        sizes = np.array(spec.choices, np.int64)
        one_hot = {"elements": np.arange(len(sizes)).repeat(sizes), "choices": places(sizes) + 1}
        # torch cannot export an empty buffer.
        for name, columns in one_hot.items() if spec.choices else ():
            self.register_buffer(name, torch.from_numpy(columns), persistent=False)
        self.reward_normalizer = InputNormalizer(1)
        self.gru = nn.GRU(width + spec.action_width + 1, units)
        update_gates = self.get_parameter("gru.bias_hh_l0").data[units : 2 * units]
        update_gates.copy_(torch.linspace(*_GATE_BIASES, units))

    def step(self, features: Tensor, state: Tensor) -> Tensor:
        """Give the next memory."""
        memory, before = state[:, : self.gru.hidden_size], state[:, self.gru.hidden_size :]
        return torch.gru_cell(self._inputs(features, before), memory, *self.gru.all_weights[0])

    def unroll(self, features: Tensor, sequences: Sequences) -> Tensor:
        """Give the memory after each row. Only here are the sequences padded, at their ends."""
        inputs, lengths = self._inputs(features, sequences.last_step), sequences.lengths
        count, longest = len(lengths), int(lengths.max())
        cells = places(lengths) * count + np.arange(count).repeat(lengths)
        rows = torch.from_numpy(cells).to(inputs.device)
        padded = inputs.new_zeros(longest * count, inputs.shape[1]).index_copy(0, rows, inputs)
        memories = unroll(self.gru, padded.view(longest, count, -1), sequences.memory)
        return torch.index_select(memories.flatten(0, 1), 0, rows)

    def _inputs(self, features: Tensor, before: Tensor) -> Tensor:
        reward = before[:, -1:].clamp(-1, 1) if self._clips_rewards else before[:, -1:]
        parts = [features, before[:, self._count : -1], self.reward_normalizer.forward(reward)]
        if self._count:
            parts.append((before[:, self.elements] == self.choices).float())
        return torch.cat(parts, 1)


class RecurrentNetwork(Network):
    """Has a GRU after its dense layers. The head reads both, so it need not learn through it."""

    def __init__(
        self,
        spec: EnvSpec,
        config: NetworkConfig,
        make_head: Callable[[int], Head],
        units: int,
        clips_rewards: bool,
        device: torch.device = CPU,
    ) -> None:
        super().__init__(spec, config, lambda width: make_head(width + units), device)
        self.memory = RecurrentCore(self.core.width, units, spec, clips_rewards).to(device)
        self.units, self.state_width = units, units + len(spec.choices) + spec.continuous + 1

    def track(self, observation: Tensors, rewards: Tensor | None = None) -> None:
        super().track(observation, rewards)
        if rewards is not None:
            self.memory.reward_normalizer.track(rewards[:, None])

    def unrolled(self, inputs: list[Tensor], sequences: Sequences) -> Tensor:
        """Give what the head reads, for each row."""
        hidden = self.body(inputs)
        return torch.cat([hidden, self.memory.unroll(hidden, sequences)], 1)

    def outputs(self, observation: Tensors) -> Tensor:
        """Give the head's outputs for one step, and after them in each row the next memory."""
        return torch.cat(self._step(observation), 1)

    def preferences(self, observation: Tensors) -> Tensor:
        """Give preferences, and after them in each row the next memory."""
        outputs, memory = self._step(observation)
        return torch.cat([self.head.preferences(outputs), memory], 1)

    def _step(self, observation: Tensors) -> tuple[Tensor, Tensor]:
        hidden = self.body(self.inputs(observation))
        memory = self.memory.step(hidden, observation[STATE])
        return self.scaled_head(torch.cat([hidden, memory], 1)), memory
