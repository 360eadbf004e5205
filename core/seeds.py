"""Independent random streams from one run seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from .types import Array, State

_SEEDS_PER_PURPOSE = 2**29  # four such ranges fill int32, which is all that the emulator takes


class Purpose(IntEnum):
    TRAINING = 0
    SELECTION = 1
    """Episodes that choose the best policy."""
    REPORTING = 2
    """Episodes whose score is reported."""
    SAMPLING = 3


def random_stream(seed: int, purpose: Purpose, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([purpose, index, seed])


def unrepeatable_state() -> State:
    """Of a stream that no seed gives."""
    return dict(np.random.default_rng().bit_generator.state)


def env_seeds(rng: np.random.Generator, purpose: Purpose, count: int) -> Array:
    """Distinct seeds from a range that no other purpose uses, whatever the run's seed."""
    return purpose * _SEEDS_PER_PURPOSE + rng.choice(_SEEDS_PER_PURPOSE, count, replace=False)


def seed_globals(seed: int) -> None:
    """Seed the generators of the whole process, which many environments use in place of theirs."""
    random.seed(seed := seed % 2**32)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def restoring_globals() -> Iterator[None]:
    """Leave the generators of the whole process as they were found."""
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_state = torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        if torch:
            torch.set_rng_state(torch_state)
        elif imported_since := sys.modules.get("torch"):
            imported_since.default_generator.seed()
