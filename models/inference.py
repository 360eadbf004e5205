"""Runs a network for a policy, from NumPy arrays to NumPy arrays."""

import math

import torch
from torch import Tensor

from ..core.types import Array, Arrays
from .network import CPU, Network

_SMALL_BATCH, _LARGE_BATCH = 16, 256


class Inference:
    """Gives a frozen network's preferences for a batch of observations."""

    def __init__(self, network: Network, whole: bool = False) -> None:
        """With `whole`, it gives all the head's outputs instead."""
        self._network, self._device = network.frozen(), network.device
        self._forward = network.graphed(network.outputs if whole else network.preferences)
        self._loaded: Arrays | None = None

    def load(self, weights: Arrays) -> None:
        if weights is not self._loaded:
            self._network.load(weights)
            self._loaded = weights

    def __call__(self, observation: Arrays) -> Array:
        tensors = {name: torch.from_numpy(array) for name, array in observation.items()}
        if self._device == CPU:
            with torch.inference_mode():
                return self._forward(tensors).numpy()
        rows = len(next(iter(tensors.values())))
        padded = {name: self._padded(tensor) for name, tensor in tensors.items()}
        with torch.no_grad():  # a graph recorded in inference mode can bar later ones outside it
            return self._forward(padded).cpu().numpy()[:rows]

    def _padded(self, rows: Tensor) -> Tensor:
        """Copy rows to the GPU, padded to one of a few sizes, since each size costs a graph."""
        unit = _SMALL_BATCH if len(rows) <= _LARGE_BATCH else _LARGE_BATCH
        size = max(1, math.ceil(len(rows) / unit)) * unit
        padded = rows.new_zeros((size, *rows.shape[1:]), device=self._device)
        padded[: len(rows)].copy_(rows, non_blocking=True)
        return padded
