"""Runs a GRU over sequences, with a gradient that is several times quicker on a CPU than torch's.

There, torch goes back through some thirty small operations for each step. Only three of them need
the step after. The rest are done here for all the steps at once.
"""

from typing import Any

import torch
from torch import Tensor, nn


def unroll(gru: nn.GRU, inputs: Tensor, first: Tensor) -> Tensor:
    """Give the memory after each step. inputs: [time, batch, features]. first: [batch, units]."""
    if inputs.is_cuda:
        return torch.as_tensor(gru(inputs, first.contiguous()[None])[0])
    function: Any = _Unroll
    return torch.as_tensor(function.apply(gru, inputs, first, *gru.all_weights[0]))


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gru: nn.GRU, inputs: Tensor, first: Tensor, *weights: Tensor) -> Any:
        memories = gru(inputs, first[None])[0]
        context.save_for_backward(inputs, torch.cat([first[None], memories[:-1]]), *weights)
        return memories

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, before, input_weight, memory_weight, input_bias, memory_bias = context.saved_tensors
        gates = (3, before.shape[2])  # the reset gate, the update gate and the candidate
        from_input = nn.functional.linear(inputs, input_weight, input_bias).unflatten(2, gates)
        from_memory = nn.functional.linear(before, memory_weight, memory_bias).unflatten(2, gates)
        reset, update = (from_input[:, :, :2] + from_memory[:, :, :2]).sigmoid_().unbind(2)
        candidate = from_input[:, :, 2].addcmul(reset, from_memory[:, :, 2]).tanh_()

        # These are the derivatives of a step's new memory, by each gate's sum.
        by_candidate = (1 - update) * (1 - candidate * candidate)
        by_reset = by_candidate * from_memory[:, :, 2] * reset * (1 - reset)
        by_update = (before - candidate) * update * (1 - update)
        memory_side = torch.stack([by_reset, by_update, by_candidate * reset], 2)

        totals = gradients[0].clone(memory_format=torch.contiguous_format)
        flat = memory_side.flatten(2)
        total, spread, kept = totals.unbind(), totals[:, :, None].unbind(), update.unbind()
        side, row = memory_side.unbind(), flat.unbind()
        for time in reversed(range(len(totals))):
            side[time].mul_(spread[time])
            if time:
                total[time - 1].addcmul_(total[time], kept[time]).addmm_(row[time], memory_weight)

        input_side = torch.cat([flat[:, :, : 2 * gates[1]], by_candidate * totals], 2)
        sides = (input_side.flatten(0, 1), inputs), (flat.flatten(0, 1), before)
        weights = [each.T @ read.flatten(0, 1) for each, read in sides]
        biases = [each.sum(0) for each, _ in sides]
        return None, input_side @ input_weight, None, *weights, *biases
