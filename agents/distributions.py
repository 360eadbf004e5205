"""Distributions over actions whose elements are each discrete or continuous.

A head's outputs are a logit for each choice of each discrete element, then a mean for each
continuous element, then the logarithm of each of those elements' standard deviations.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..core.protocols import Policy
from ..core.specs import MASK, EnvSpec
from ..core.types import Array, Arrays, Snapshot
from .losses import masked
from .policies import Model

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def gaussian_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """Give log N(mean + noise * std), summed over elements. Both are [batch, elements]."""
    return (-0.5 * noise.square() - log_std - _LOG_SQRT_2PI).sum(1)


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Give tanh(mean + noise * std), and its log-density (Haarnoja et al. 2018, appendix C)."""
    mean, log_std = outputs.chunk(2, 1)
    raw = mean + noise * log_std.exp()
    # This is log(1 - tanh(raw)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), gaussian_log_density(noise, log_std) - log_slope.sum(1)


class FactoredDistribution:
    """Gives each discrete element a softmax and each continuous one a Gaussian, independently."""

    def __init__(self, spec: EnvSpec, device: torch.device) -> None:
        self._widths = [sum(spec.choices), spec.continuous, spec.continuous]
        self._columns = torch.tensor(spec.choice_columns, device=device)
        sizes = torch.tensor(spec.choices, device=device)
        self._is_real = torch.arange(self._columns.shape[1], device=device) < sizes[:, None]

    def evaluate(
        self, outputs: Tensor, action: Tensor, allowed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Give each row's log-probability of its action, and its entropy."""
        logits, mean, log_std = outputs.split(self._widths, 1)
        action, count = action.reshape(len(action), -1), len(self._columns)
        log_probabilities, entropies = [], []
        if count:
            log_pi = masked(masked(logits, allowed)[:, self._columns], self._is_real).log_softmax(2)
            log_probabilities.append(log_pi.gather(2, action[:, :count, None].long()).sum((1, 2)))
            entropies.append(-(log_pi.exp() * log_pi).sum((1, 2)))
        if self._widths[1]:
            noise = (action[:, count:] - mean) * (-log_std).exp()
            log_probabilities.append(gaussian_log_density(noise, log_std))
            entropies.append((log_std + (_LOG_SQRT_2PI + 0.5)).sum(1))
        return sum(log_probabilities[1:], log_probabilities[0]), sum(entropies[1:], entropies[0])


class ModePolicy(Policy):
    """Takes each element's likeliest value, but for a share `epsilon` of wholly random actions."""

    def __init__(self, model: Model, spec: EnvSpec, epsilon: float = 0.0) -> None:
        self._model, self._spec, self._epsilon = model, spec, epsilon

    def load(self, snapshot: Snapshot) -> None:
        self._model.load(snapshot.online)

    def preferences(self, observation: Arrays) -> Array:
        values = self._model(observation)
        if (allowed := observation.get(MASK)) is not None:
            values[:, : allowed.shape[1]][~allowed] = -np.inf
        return values

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        preferences = self.preferences(observation)
        if self._epsilon:
            explores = (rng.random((len(preferences), 1)) < self._epsilon) & (preferences > -np.inf)
            preferences = np.where(explores, rng.uniform(-1, 1, preferences.shape), preferences)
        return self._spec.best_actions(preferences), {}, state


class SamplingPolicy(ModePolicy):
    """Samples from its model's outputs, and gives them as the extra `outputs`."""

    def act(
        self, observation: Arrays, state: Arrays, rng: np.random.Generator
    ) -> tuple[Array, Arrays, Arrays]:
        outputs, spec = self.preferences(observation), self._spec
        drawn, logits = outputs[:, : spec.action_width].copy(), sum(spec.choices)
        if logits:  # by the Gumbel-max trick
            drawn[:, :logits] += rng.gumbel(size=(len(drawn), logits))
        if spec.continuous:
            noise = rng.standard_normal((len(drawn), spec.continuous), np.float32)
            drawn[:, logits:] += noise * np.exp(outputs[:, spec.action_width :])
        return spec.best_actions(drawn), {"outputs": outputs}, state
