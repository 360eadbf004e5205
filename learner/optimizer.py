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
        self._config = config
        self._slots: dict[Tensor, dict[str, Tensor]] = {
            weight: {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in network.parameters()
        }

    def step(self, loss: Tensor, rate: float | Tensor) -> Tensor:
        """Gives the gradient's norm before clipping. Nothing here waits for the device."""
        for weight in self._slots:
            weight.grad = None
        loss.backward()
        norm: Tensor = torch.linalg.vector_norm(torch.stack(self._norms()))
        self._adam(self._reached(), (norm / self._config.max_gradient_norm).clamp(min=1), rate)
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

    def close(self) -> None:
        pass

    def _reached(self) -> list[Tensor]:
        return [weight for weight in self._slots if weight.grad is not None]

    def _norms(self) -> list[Tensor]:
        return list(torch._foreach_norm(_gradients(self._reached())))

    @torch.no_grad()
    def _adam(self, weights: list[Tensor], divisor: Tensor, rate: float | Tensor) -> None:
        means, squares, steps = (
            [self._slots[weight][name] for weight in weights]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adam(
            *(weights, _gradients(weights), means, squares, [], steps),
            fused=True,
            grad_scale=divisor,
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            eps=self._config.adam_epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
