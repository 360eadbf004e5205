"""Where the learner computes, and how samples get there."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.errors import RefusedError
from ..core.networks import Tensors
from ..core.types import Array, Sample


@dataclass(frozen=True)
class Batch:
    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors
    weight: Tensor


def choose_device(setting: str) -> torch.device:
    if setting != "cpu" and torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True  # every batch has the same shape
        return torch.device("cuda")
    if setting == "cuda":
        raise RefusedError(f"learner.device=cuda, but torch {torch.__version__} finds no GPU")
    return torch.device("cpu")


def batches_on(device: torch.device, sample: Sample, batch_size: int) -> Iterator[Batch]:
    """Pictures travel as uint8. On a GPU, a batch is copied while the last one is learnt."""

    def move(array: Array) -> Tensor:
        # DLPack, since from_numpy warns of the read-only arrays that Ray delivers.
        tensor = torch.from_dlpack(array)
        return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)

    for start in range(0, len(sample.ids), batch_size):
        rows = slice(start, start + batch_size)
        yield Batch(
            observation={name: move(x[rows]) for name, x in sample.observation.items()},
            action=move(sample.action[rows]),
            reward=move(sample.reward[rows]),
            discount=move(sample.discount[rows]),
            next_observation={name: move(x[rows]) for name, x in sample.next_observation.items()},
            weight=move(sample.weight[rows]),
        )
