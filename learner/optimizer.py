"""The learning rate's schedule, and fused Adam or Muon with gradient clipping."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..core.config.settings import AdamConfig, LearnerConfig
from ..core.types import State

# Each row is one odd quintic that takes singular values closer to 1 (Amsel et al. 2025).
_POLAR_STEPS = (
    (8.2051, -22.9019, 16.4607),
    (4.0669, -2.8612, 0.5184),
    (3.9096, -2.8234, 0.5250),
    (3.2856, -2.4153, 0.4853),
)
_MUON_MOMENTUM, _MUON_DECAY = 0.95, 0.3
_MUON_STEP_SIZE = 0.6  # a step's root mean square as a share of the rate, which is 3 times Adam's


def learning_rate(config: LearnerConfig, updates: int, progress: float) -> float:
    # Adam's first steps are all full size, however small the gradient, and would kill many ReLUs.
    ramp = min(1.0, (updates + 1) / config.ramp_updates)
    decay = 1 - (1 - config.final_learning_rate_share) * progress
    return config.learning_rate * ramp * decay


def orthogonalized(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Keep a matrix's singular vectors, and bring all but its tiniest singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the shorter side is cheaper
        return orthogonalized(matrix.T, dtype).T
    x: Tensor = (matrix / torch.linalg.vector_norm(matrix).clamp(min=1e-12)).to(dtype)
    for a, b, c in _POLAR_STEPS:
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class ParameterGroup(NamedTuple):
    """Holds parameters that share a multiple of the learning rate, and a decoupled decay."""

    parameters: list[Tensor]
    rate_factor: float = 1.0
    weight_decay: float = 0.0


class Optimizer:
    """Clips the gradient and takes a fused Adam step.

    It calls torch's function and not its class, whose first use spends a second on imports.
    """

    def __init__(
        self,
        parameters: nn.Module | list[ParameterGroup],
        config: AdamConfig,
        by_muon: Iterable[Tensor] = (),
        muon_dtype: torch.dtype = torch.float32,
    ) -> None:
        """The weights in `by_muon` take Muon's step (Jordan et al. 2024) in place of Adam's."""
        self._by_muon, self._muon_dtype = set(by_muon), muon_dtype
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
            gradients = {w: w.grad for w in group.parameters if w.grad is not None}
            for weight in [w for w in gradients if w in self._by_muon]:
                self._muon(weight, gradients.pop(weight) / divisor, rate * group.rate_factor)
            self._adam(group, gradients, divisor, rate)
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
    def _muon(self, weight: Tensor, gradient: Tensor, rate: float | Tensor) -> None:
        """torch's own Muon reads the rate on the host, and uses bf16 even where that is slow."""
        momentum = self._slots[weight]["exp_avg"].lerp_(gradient, 1 - _MUON_MOMENTUM)
        ahead = gradient.lerp_(momentum, _MUON_MOMENTUM).flatten(1)
        step = orthogonalized(ahead, self._muon_dtype).float().reshape(weight.shape)
        size = _MUON_STEP_SIZE * max(ahead.shape) ** 0.5
        weight.mul_(1 - rate * _MUON_DECAY).sub_(step.mul_(rate * size))

    @torch.no_grad()
    def _adam(
        self,
        group: ParameterGroup,
        gradients: dict[Tensor, Tensor],
        divisor: Tensor,
        rate: float | Tensor,
    ) -> None:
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
