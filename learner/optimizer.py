"""Fused Adam with gradient clipping, and its state as arrays."""

import torch
from torch import Tensor, nn

from ..core.config import LearnerConfig
from ..core.types import State


def learning_rate(config: LearnerConfig, updates: int, progress: float) -> float:
    # Adam's first steps are all full size, however small the gradient, and would kill many ReLUs.
    ramp = min(1.0, (updates + 1) / config.ramp_updates)
    decay = 1 - (1 - config.final_learning_rate_share) * progress
    return config.learning_rate * ramp * decay


class Optimizer:
    def __init__(self, network: nn.Module, config: LearnerConfig) -> None:
        self._parameters = list(network.parameters())
        self._adam = torch.optim.Adam(self._parameters, eps=config.adam_epsilon, fused=True)
        self._max_norm = config.max_gradient_norm

    def step(self, loss: Tensor, rate: float) -> Tensor:
        """Gives the gradient's norm before clipping."""
        self._adam.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        return norm

    def state(self) -> State:
        return {
            str(index): {name: value.to("cpu", copy=True).numpy() for name, value in slots.items()}
            for index, slots in self._adam.state_dict()["state"].items()
        }

    def restore(self, state: State) -> None:
        moments = {}
        for key, slots in state.items():
            moments[int(key)] = restored = {name: torch.tensor(x) for name, x in slots.items()}
            # The fused kernel reads memory in order, so a moment must be laid out as its weight is.
            for name in ("exp_avg", "exp_avg_sq"):
                restored[name] = torch.empty_like(self._parameters[int(key)]).copy_(restored[name])
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
