"""Says whether there is a GPU that torch can use."""

import warnings
from functools import cache

import torch

from ..core.errors import RefusedError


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
