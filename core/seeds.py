"""Derives independent random streams from one run seed."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import numpy as np

from .types import Array, State

_SEEDS_PER_PURPOSE = 2**29  # four such ranges fill int32, which is all that the emulator takes


class Purpose(IntEnum):
    """Names what a random stream is for."""

    TRAINING = 0
    SELECTION = 1
    """These episodes choose the best policy."""
    REPORTING = 2
    """These episodes give the score that is reported."""
    SAMPLING = 3


def random_stream(seed: int, purpose: Purpose, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([purpose, index, seed])


def fresh_rng_state() -> State:
    """Give the state of a generator that is seeded by the system, and so never repeats."""
    return dict(np.random.default_rng().bit_generator.state)


def env_seeds(rng: np.random.Generator, purpose: Purpose, count: int) -> Array:
    """Draw distinct seeds from a range that no other purpose uses, whatever the run's seed."""
    return purpose * _SEEDS_PER_PURPOSE + rng.choice(_SEEDS_PER_PURPOSE, count, replace=False)


def seed_globals(seed: int) -> None:
    """Seed the generators of the whole process, which many environments use in place of theirs."""
    random.seed(seed := seed % 2**32)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def keeping_globals() -> Iterator[None]:
    """Leave the generators of the whole process as they were found."""
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            restoring.callback(torch.set_rng_state, torch.get_rng_state())
        yield
