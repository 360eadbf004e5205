"""Where the learner computes, and how data gets there and back without a wait on either side."""

import warnings
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ..core.errors import RefusedError
from ..core.graphs import side_stream
from ..core.networks import Tensors
from ..core.types import Array, Arrays, Sample

_copying_stream = cache(side_stream)


@dataclass(frozen=True)
class Transitions:
    """A `Sample` on the learner's device."""

    ids: Tensor
    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors
    weight: Tensor


@cache
def gpu_fault() -> str | None:
    """Say why torch cannot run a kernel on a GPU here, or give None if it can.

    `is_available` is not enough: it is also true for a card that this build has no kernels for.
    """
    build = f"torch {torch.__version__}"
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            if torch.cuda.is_available():
                torch.ones(1, device="cuda").add_(1).item()
                return None
        except RuntimeError as error:
            return f"{build} cannot run on the GPU: {str(error).splitlines()[0]}"
    return ": ".join(
        [f"{build} finds no GPU", *(str(w.message).splitlines()[0] for w in caught[:1])]
    )


def learner_device(gpu: bool) -> torch.device:
    """`gpu` is whether the plan gave the learner one. Ray leaves the others visible too."""
    if gpu and (fault := gpu_fault()):
        raise RefusedError(f"the learner needs a GPU, and {fault}")
    return torch.device("cuda" if gpu else "cpu")


def to_device(sample: Sample, device: torch.device) -> Transitions:
    """Pictures travel as uint8. On the CPU nothing is copied."""

    def move(array: Array) -> Tensor:
        # DLPack, since from_numpy warns of the read-only arrays that Ray delivers.
        tensor = from_dlpack(array)
        return tensor if device.type == "cpu" else _upload(tensor, device)

    return Transitions(
        ids=move(sample.ids),
        observation={name: move(array) for name, array in sample.observation.items()},
        action=move(sample.action),
        reward=move(sample.reward),
        discount=move(sample.discount),
        next_observation={name: move(array) for name, array in sample.next_observation.items()},
        weight=move(sample.weight),
    )


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Beside the updates that are already queued, and ahead of those that come next."""
    computing, copying = torch.cuda.current_stream(), _copying_stream()
    with torch.cuda.stream(copying):
        uploaded = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    uploaded.record_stream(computing)
    return uploaded


class Download:
    """Tensors on their way to the host."""

    def __init__(self, tensors: Tensors, device: torch.device) -> None:
        self._copies = {name: x.to("cpu", non_blocking=True) for name, x in tensors.items()}
        self._arrival = torch.cuda.Event(blocking=True) if device.type == "cuda" else None
        if self._arrival:
            self._arrival.record()

    def arrays(self) -> Arrays:
        """Waits for these alone, and not for any work that was queued since."""
        if self._arrival:
            self._arrival.synchronize()
        return {name: copy.numpy().copy() for name, copy in self._copies.items()}
