"""Experience that costs nothing to make."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from rollick.core.types import BLANK, Chunk, EnvSpec, Field

SPECS = {
    "atari": EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, actions=4),
    "small-atari": EnvSpec({"screen": Field((42, 42), "uint8", stack=4)}, actions=4),
    "vector": EnvSpec({"state": Field((4,), "float32")}, actions=2),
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
        yield Chunk(
            source=source,
            frames=frames,
            first_frame=first,
            keep_from=first + steps - spec.stack,
            observation=np.maximum(reached - 1, BLANK),
            next_observation=np.maximum(reached, BLANK),
            action=np.zeros(steps, int),
            reward=np.zeros(steps),
            discount=np.ones(steps),
            priority=rng.random(steps),
            version=0,
        )
