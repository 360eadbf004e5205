"""The same Adam step, with one wide layer's share of it on a second thread."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor, nn

from ..core.config import LearnerConfig
from ..core.types import State
from .optimizer import Optimizer


class SplitOptimizer(Optimizer):
    """The layer after the convolutions holds nearly all the weights, and few of the operations.

    Its gradient is worked out while the convolutions go backward, and its step is taken while they
    go forward on the next batch. Whatever reads the layer waits for that, so nothing is stale.
    """

    def __init__(self, network: nn.Module, config: LearnerConfig, layer: nn.Linear) -> None:
        super().__init__(network, config)
        self._layer, self._thread = layer, ThreadPoolExecutor(1, "wide layer")
        self._stepping: Future[Tensor] | None = None
        layer.forward = self._forward  # type: ignore[method-assign]
        layer.register_state_dict_pre_hook(self._wait)

    def state(self) -> State:
        self._wait()
        return super().state()

    def close(self) -> None:
        self._thread.shutdown()

    def _forward(self, input: Tensor) -> Tensor:
        """Autograd does not see the weight, and so finds only the other gradients."""
        weight = self._stepping.result() if self._stepping else self._layer.weight.detach()
        output = nn.functional.linear(input, weight, self._layer.bias)
        self._dtype = output.dtype

        def hand_over(slope: Tensor) -> None:
            self._wide_norm = self._thread.submit(self._find_gradient, slope, input.detach())

        output.register_hook(hand_over)
        return output

    def _find_gradient(self, slope: Tensor, input: Tensor) -> Tensor:
        """Gives its norm."""
        self._layer.weight.grad = (slope.T @ input).float()
        norm: Tensor = torch.linalg.vector_norm(self._layer.weight.grad)
        return norm

    def _norms(self) -> list[Tensor]:
        known, wide = self._wide_norm.result(), self._layer.weight
        return [known if w is wide else torch.linalg.vector_norm(w.grad) for w in self._reached()]

    def _adam(self, weights: list[Tensor], divisor: Tensor, rate: float | Tensor) -> None:
        kept = rate.clone() if isinstance(rate, Tensor) else rate  # the next is written over it
        self._stepping = self._thread.submit(self._step_wide, divisor, kept)
        super()._adam([w for w in weights if w is not self._layer.weight], divisor, rate)

    def _step_wide(self, divisor: Tensor, rate: float | Tensor) -> Tensor:
        """Gives the new weight, cast for the next pass."""
        super()._adam([self._layer.weight], divisor, rate)
        return self._layer.weight.detach().to(self._dtype)

    def _wait(self, *_: object) -> None:
        if self._stepping:
            self._stepping.result()
