"""Fused Adam with gradient clipping, and its state as arrays."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..core.config import LearnerConfig
from ..core.types import State


def learning_rate(config: LearnerConfig, updates: int, progress: float) -> float:
    # Adam's first steps are all full size, however small the gradient, and would kill many ReLUs.
    ramp = min(1.0, (updates + 1) / config.ramp_updates)
    decay = 1 - (1 - config.final_learning_rate_share) * progress
    return config.learning_rate * ramp * decay


class Optimizer:
    """On torch's function and not its class, whose first use spends a second on imports."""

    def __init__(self, network: nn.Module, config: LearnerConfig) -> None:
        self._config, self._parameters = config, list(network.parameters())
        self._slots = [
            {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self._parameters
        ]

    def step(self, loss: Tensor, rate: float | Tensor) -> Tensor:
        """Gives the gradient's norm before clipping. Nothing here waits for the device."""
        for weight in self._parameters:
            weight.grad = None
        loss.backward()
        reached = [
            (weight, weight.grad, slots["exp_avg"], slots["exp_avg_sq"], slots["step"])
            for weight, slots in zip(self._parameters, self._slots, strict=True)
            if weight.grad is not None
        ]
        weights, gradients, means, squares, steps = map(list, zip(*reached, strict=True))
        with torch.no_grad():
            norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            adam(
                *(weights, gradients, means, squares, [], steps),
                fused=True,
                grad_scale=(norm / self._config.max_gradient_norm).clamp(min=1),  # a divisor
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                eps=self._config.adam_epsilon,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return norm

    def state(self) -> State:
        return {
            str(index): {name: value.to("cpu", copy=True).numpy() for name, value in slots.items()}
            for index, slots in enumerate(self._slots)
        }

    def restore(self, state: State) -> None:
        for index, slots in state.items():
            for name, value in slots.items():
                self._slots[int(index)][name].copy_(torch.tensor(value))
