"""Normalizes inputs and values, whatever their units. The statistics are part of the weights."""

import torch
from torch import Tensor, nn

_LINEAR_RANGE = 4.0  # values within this many standard deviations are compressed little
_MAX_SCORE = 1e30  # z-scores are clamped to this, so that float32 holds them
_ROUNDING_NOISE = 1e-13  # a number that varies by less than this share of itself is constant
_MAX_REWARD = 30.0  # no reward is more than this many units, however rare it is
_MAX_HEAD_GROWTH = 2.0  # beyond it, the old unit was a guess, and its values are not worth keeping


class InputNormalizer(nn.Module):
    """Standardises each number in float64, then compresses outliers with a logarithm."""

    mean: Tensor
    variance: Tensor
    gain: Tensor
    count: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, start in (("mean", 0.0), ("variance", 0.0), ("gain", 1.0)):
            self.register_buffer(name, torch.full((width,), start, dtype=torch.float64))
        self.register_buffer("count", torch.zeros(()))

    def track(self, rows: Tensor) -> None:
        """Pool a batch into the statistics. All batches weigh the same (Chan et al. 1979)."""
        self.count += 1
        share = 1 / self.count.double()
        variance, mean = torch.var_mean(rows.double(), 0, correction=0)
        shift = mean - self.mean
        pooled = (1 - share) * self.variance + (1 - share) * share * shift * shift
        self.variance.copy_((pooled + share * variance).clamp(max=torch.finfo(torch.float64).max))
        self.mean += share * shift
        deviation, size = self.variance.sqrt(), self.mean.abs()
        varies = deviation > _ROUNDING_NOISE * size
        self.gain.copy_(1 / torch.where(varies, deviation, size.clamp(min=1)))

    def forward(self, rows: Tensor) -> Tensor:
        z = ((rows.double() - self.mean) * self.gain).float().clamp(-_MAX_SCORE, _MAX_SCORE)
        return z.sign() * _LINEAR_RANGE * (z.abs() / _LINEAR_RANGE + 1).log()


class ValueNormalizer(nn.Module):
    """Keeps the unit in which a network learns values: the rewards' root mean square.

    It follows rewards and not targets, so values that run away cannot carry it with them.
    """

    unit: Tensor
    spread: Tensor
    largest: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(()))
        for name in ("spread", "largest", "count"):
            self.register_buffer(name, torch.zeros(()))

    def track(self, rewards: Tensor) -> Tensor:
        """Update the unit from a batch of rewards, and give the old unit divided by the new."""
        self.count += 1
        square = self.spread.double() ** 2
        square = square + (rewards.double().square().mean() - square) / self.count
        self.spread.copy_(square.sqrt())
        self.largest.copy_(self.largest.maximum(rewards.abs().max()))
        before, unit = self.unit.clone(), self.spread.maximum(self.largest / _MAX_REWARD)
        self.unit.copy_(torch.where(unit > 0, unit, before))
        return before / self.unit

    def track_for(self, rewards: Tensor, *heads: nn.Module) -> None:
        """Update the unit, and rescale last layers to keep values (van Hasselt et al. 2016)."""
        factor = self.track(rewards).clamp(max=_MAX_HEAD_GROWTH)
        for layer in heads:
            for parameter in layer.parameters():
                parameter.mul_(factor)
