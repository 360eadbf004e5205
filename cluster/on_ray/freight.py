"""Experience as it crosses the network. Within a node, shared memory is quicker."""

import pickle
from typing import Any, NamedTuple

import lz4.frame


class Packed(NamedTuple):
    data: bytes


def packed(experience: Any) -> Packed:
    return Packed(lz4.frame.compress(pickle.dumps(experience, pickle.HIGHEST_PROTOCOL)))


def unpacked(experience: Any) -> Any:
    if not isinstance(experience, Packed):
        return experience
    return pickle.loads(lz4.frame.decompress(experience.data))
