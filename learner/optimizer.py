"""The learning rate's schedule, and fused Adam with gradient clipping."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..core.config.settings import AdamConfig, LearnerConfig
from ..core.types import State

_WORTH_A_THREAD = 1_000_000  # weights in one layer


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
        self._wide: _WideLayer | None = None

    def use_a_second_core(self, layer: nn.Linear) -> None:
        """Train a layer on a second thread, if it is wide enough to pay. The result is the same."""
        if layer.weight.numel() >= _WORTH_A_THREAD:
            self._wide = _WideLayer(layer)

    def step(self, loss: Tensor, rate: float | Tensor) -> Tensor:
        """Give the gradient's norm before clipping. Nothing here waits for the device."""
        for weight in self._slots:
            weight.grad = None
        loss.backward()
        wide = self._wide
        norms = wide.norms(self._slots) if wide else torch._foreach_norm(_gradients(self._slots))
        norm: Tensor = torch.linalg.vector_norm(torch.stack(list(norms)))
        divisor = (norm / self._config.max_gradient_norm).clamp(min=1)
        for group in self._groups:
            step = partial(
                self._adam, divisor=divisor, rate=rate * group.rate_factor, decay=group.weight_decay
            )
            weights = [weight for weight in group.parameters if weight.grad is not None]
            step(wide.take_over(weights, step) if wide else weights)
        return norm

    def state(self) -> State:
        if self._wide:
            self._wide.wait()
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
        if self._wide:
            self._wide.thread.shutdown()

    @torch.no_grad()
    def _adam(
        self, weights: list[Tensor], divisor: Tensor, rate: float | Tensor, decay: float
    ) -> None:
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
            weight_decay=decay,
            decoupled_weight_decay=bool(decay),
            amsgrad=False,
            maximize=False,
        )


class _WideLayer:
    """The layer after the convolutions holds nearly all the weights, and few of the operations.

    Its gradient is worked out while the convolutions go backward, and its step is taken while they
    go forward on the next batch. Whatever reads the layer waits for that, so nothing is stale.
    """

    def __init__(self, layer: nn.Linear) -> None:
        self._layer, self.thread = layer, ThreadPoolExecutor(1, "wide layer")
        self._stepping: Future[Tensor] | None = None
        layer.forward = self._forward  # type: ignore[method-assign]
        layer.register_state_dict_pre_hook(self.wait)

    def norms(self, weights: Iterable[Tensor]) -> list[Tensor]:
        known, wide = self._norm.result(), self._layer.weight
        reached = (weight for weight in weights if weight.grad is not None)
        return [known if w is wide else torch.linalg.vector_norm(w.grad) for w in reached]

    def take_over(
        self, weights: list[Tensor], step: Callable[[list[Tensor]], None]
    ) -> list[Tensor]:
        """Start this layer's step, if it is among `weights`, and give the rest of them."""

        def stepped() -> Tensor:
            step([self._layer.weight])
            return self._layer.weight.detach().to(self._dtype)

        if len(rest := [w for w in weights if w is not self._layer.weight]) < len(weights):
            self._stepping = self.thread.submit(stepped)
        return rest

    def wait(self, *_: object) -> None:
        if self._stepping:
            self._stepping.result()

    def _forward(self, input: Tensor) -> Tensor:
        """Autograd does not see the weight, and so finds only the other gradients."""
        weight = self._stepping.result() if self._stepping else self._layer.weight.detach()
        output = nn.functional.linear(input, weight, self._layer.bias)
        self._dtype = output.dtype

        def hand_over(gradient: Tensor) -> None:
            self._norm = self.thread.submit(self._find_gradient, gradient, input.detach())

        output.register_hook(hand_over)
        return output

    def _find_gradient(self, gradient: Tensor, input: Tensor) -> Tensor:
        """Give its norm."""
        self._layer.weight.grad = (gradient.T @ input).float()
        norm: Tensor = torch.linalg.vector_norm(self._layer.weight.grad)
        return norm


def _gradients(weights: Iterable[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
