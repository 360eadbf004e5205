"""Where the learner computes, and how samples get there."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ..core.errors import RefusedError
from ..core.networks import Tensors
from ..core.types import Array, Sample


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


def choose_device(setting: str) -> torch.device:
    if setting != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "cuda":
        raise RefusedError(f"learner.device=cuda, but torch {torch.__version__} finds no GPU")
    return torch.device("cpu")


def to_device(sample: Sample, device: torch.device) -> Transitions:
    """Pictures travel as uint8. On the CPU nothing is copied."""

    def move(array: Array) -> Tensor:
        # DLPack, since from_numpy warns of the read-only arrays that Ray delivers.
        tensor = from_dlpack(array)
        return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)

    return Transitions(
        ids=move(sample.ids),
        observation={name: move(array) for name, array in sample.observation.items()},
        action=move(sample.action),
        reward=move(sample.reward),
        discount=move(sample.discount),
        next_observation={name: move(array) for name, array in sample.next_observation.items()},
        weight=move(sample.weight),
    )
