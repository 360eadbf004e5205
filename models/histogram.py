"""Learns each Q-value as a histogram, by classification (HL-Gauss: Farebrother et al. 2024)."""

import math

import torch
from torch import Tensor

from .network import Head, dueling_sum

_SMOOTHING = 0.75  # the standard deviation of a target, in bins
_TAIL_EXPONENT = 3.0


def _symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


class HistogramHead(Head):
    """Gives logits as [batch, actions, bins]. The bins widen with their distance from 0."""

    edges: Tensor
    centres: Tensor
    prior: Tensor

    def __init__(self, width: int, actions: int, bins: int, limit: float, dueling: bool) -> None:
        """The bins cover the values from `-limit` to `limit`."""
        super().__init__(width, (actions + dueling) * bins)
        self._bins, self._dueling = bins, dueling
        edges = torch.linspace(-1, 1, bins + 1) * math.log1p(limit)
        middles = (edges[1:] + edges[:-1]) / 2
        self.register_buffer("edges", edges)
        self.register_buffer("centres", middles.sign() * middles.abs().expm1())
        # The far bins start unlikely, or noise in their logits would swamp the values.
        self.register_buffer("prior", -_TAIL_EXPONENT * middles.abs())

    def forward(self, input: Tensor) -> Tensor:
        logits: Tensor = super().forward(input).unflatten(1, (-1, self._bins))
        return (dueling_sum(logits) if self._dueling else logits) + self.prior

    def preferences(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(2) * self.centres).sum(2)

    def histograms(self, values: Tensor) -> Tensor:
        """Give a histogram for each value, with that value as its mean: [batch, bins]."""
        # Uneven bins move the mean outwards, and bootstrapping would compound that bias.
        bias = self._smoothed(values) @ self.centres - values
        return self._smoothed(values - bias)

    def cross_entropy(self, outputs: Tensor, action: Tensor, target: Tensor) -> Tensor:
        """Give each row's loss at its action."""
        logits = outputs.take_along_dim(action[:, None, None], 1).squeeze(1)
        return -(self.histograms(target) * logits.log_softmax(1)).sum(1)

    def _smoothed(self, values: Tensor) -> Tensor:
        edges = self.edges
        means = _symlog(values).clamp(edges[0], edges[-1])[:, None]
        deviation = _SMOOTHING * (edges[1] - edges[0])
        masses: Tensor = torch.special.ndtr((edges - means) / deviation).diff()
        return masses / masses.sum(1, keepdim=True)
