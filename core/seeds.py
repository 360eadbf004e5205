"""Independent random streams from one run seed."""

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
