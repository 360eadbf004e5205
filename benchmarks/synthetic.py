"""Experience that costs nothing to make."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import BLANK, Chunk

SPECS = {
    "atari": EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, discrete(4)),
    "small-atari": EnvSpec({"screen": Field((42, 42), "uint8", stack=4)}, discrete(4)),
    "vector": EnvSpec({"state": Field((4,), "float32")}, discrete(2)),
}


def chunks(spec: EnvSpec, steps: int, source: int = 0) -> Iterator[Chunk]:
    """Of one endless episode."""
    rng = np.random.default_rng(source)
    frames = {
        name: rng.integers(256, size=(steps, *field.shape)).astype(field.dtype)
        for name, field in spec.fields.items()
    }
    for first in count(0, steps):
        reached = np.arange(first, first + steps)[:, None] + np.arange(1 - spec.stack, 1)
        columns = {
            "observation": np.maximum(reached - 1, BLANK),
            "next_observation": np.maximum(reached, BLANK),
            "action": np.zeros(steps, int),
            "reward": np.zeros(steps),
            "discount": np.ones(steps),
        }
        yield Chunk(
            source=source,
            version=0,
            columns=columns,
            priority=rng.random(steps),
            frames=frames,
            first_frame=first,
            keep_from=first + steps - spec.stack,
        )
