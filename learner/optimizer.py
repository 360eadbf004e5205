"""The learning rate's schedule, and fused Adam with gradient clipping."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..core.config.settings import AdamConfig, LearnerConfig
from ..core.types import State


def learning_rate(config: LearnerConfig, updates: int, progress: float) -> float:
    # Adam's first steps are all full size, however small the gradient, and would kill many ReLUs.
    ramp = min(1.0, (updates + 1) / config.ramp_updates)
    decay = 1 - (1 - config.final_learning_rate_share) * progress
    return config.learning_rate * ramp * decay


class ParameterGroup(NamedTuple):
    """Holds parameters that share a multiple of the learning rate, and a decoupled decay."""

    parameters: list[Tensor]
    rate_factor: float = 1.0
    weight_decay: float = 0.0


class Optimizer:
    """Clips the gradient and takes a fused Adam step.

    It calls torch's function and not its class, whose first use spends a second on imports.
    """

    def __init__(self, parameters: nn.Module | list[ParameterGroup], config: AdamConfig) -> None:
        if isinstance(parameters, nn.Module):
            parameters = [ParameterGroup(list(parameters.parameters()))]
        self._groups, self._config = parameters, config
        self._slots = {
            weight: {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for group in self._groups
            for weight in group.parameters
        }

    def step(self, loss: Tensor, rate: float | Tensor) -> Tensor:
        """Give the gradient's norm before clipping. Nothing here waits for the device."""
        for weight in self._slots:
            weight.grad = None
        loss.backward()
        norms = torch._foreach_norm([w.grad for w in self._slots if w.grad is not None])
        norm: Tensor = torch.linalg.vector_norm(torch.stack(norms))
        divisor = (norm / self._config.max_gradient_norm).clamp(min=1)
        for group in self._groups:
            self._adam(group, divisor, rate)
        return norm

    def state(self) -> State:
        return {
            str(index): {name: value.to("cpu", copy=True).numpy() for name, value in slots.items()}
            for index, slots in enumerate(self._slots.values())
        }

    def restore(self, state: State) -> None:
        own = list(self._slots.values())
        for index, slots in state.items():
            for name, value in slots.items():
                own[int(index)][name].copy_(torch.tensor(value))

    @torch.no_grad()
    def _adam(self, group: ParameterGroup, divisor: Tensor, rate: float | Tensor) -> None:
        gradients = {weight: weight.grad for weight in group.parameters if weight.grad is not None}
        means, squares, steps = (
            [self._slots[weight][name] for weight in gradients]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            *([*gradients], [*gradients.values()], means, squares, [], steps),
            fused=True,
            grad_scale=divisor,
            lr=rate * group.rate_factor,
            beta1=0.9,
            beta2=0.999,
            eps=self._config.adam_epsilon,
            weight_decay=group.weight_decay,
            decoupled_weight_decay=bool(group.weight_decay),
            amsgrad=False,
            maximize=False,
        )
