"""A network that only answers, from NumPy to NumPy."""

import math

import numpy as np
import torch
from torch import Tensor

from ..core.config import NetworkConfig
from ..core.graphs import graphed
from ..core.networks import Network, Tensors
from ..core.types import Array, Arrays, EnvSpec

CPU = torch.device("cpu")
_SMALL_BATCH, _LARGE_BATCH = 16, 256


class Inference:
    def __init__(self, spec: EnvSpec, config: NetworkConfig, device: torch.device = CPU) -> None:
        self._network, self._device = Network(spec, config, device).frozen(), device
        self._forward = self._pass if config.encoder else graphed(self._pass, device)
        self._loaded: Arrays | None = None

    def load(self, weights: Arrays) -> None:
        if weights is not self._loaded:
            self._network.load(weights)
            self._loaded = weights

    @torch.no_grad()  # a graph recorded in inference mode can bar later ones outside it
    def __call__(self, observation: Arrays) -> Array:
        tensors = {name: torch.from_numpy(array) for name, array in observation.items()}
        if self._device == CPU:
            return np.asarray(self._forward(tensors))
        rows = len(next(iter(tensors.values())))
        padded = {name: self._padded(tensor) for name, tensor in tensors.items()}
        return self._forward(padded).cpu().numpy()[:rows]

    def _pass(self, observation: Tensors) -> Tensor:
        outputs: Tensor = self._network(self._network.inputs(observation))
        return outputs

    def _padded(self, rows: Tensor) -> Tensor:
        """On the GPU, in one of a few sizes: each new size costs a graph."""
        unit = _SMALL_BATCH if len(rows) <= _LARGE_BATCH else _LARGE_BATCH
        size = max(1, math.ceil(len(rows) / unit)) * unit
        padded = rows.new_zeros((size, *rows.shape[1:]), device=self._device)
        padded[: len(rows)].copy_(rows, non_blocking=True)
        return padded
