"""Stores checkpoint states and policies as files of arrays, with checksums and without pickle."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..errors import NotFiniteError
from ..types import Array, Arrays, Snapshot, State
from .files import replacing
from .migrations import upgraded_weights

_ARRAY = "$array"


def write_state(path: Path, state: State) -> None:
    for name, array in _named_arrays(state):
        if not np.isfinite(array).all():
            raise NotFiniteError(f"{name} holds a NaN or an infinity, and was not saved")
    arrays: list[Array] = []

    def put_aside(array: Array) -> dict[str, str]:
        arrays.append(array)
        return {_ARRAY: f"arr_{len(arrays) - 1}"}

    tree = np.frombuffer(json.dumps(state, default=put_aside).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, *arrays, tree=tree, allow_pickle=False)


def read_state(path: Path) -> State:
    """Read a state. Each array has a checksum, so a damaged file raises."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:

        def fetch(node: dict[str, Any]) -> Any:
            return saved[node[_ARRAY]] if _ARRAY in node else node

        state: State = json.loads(saved["tree"].tobytes(), object_hook=fetch)
    return state


def _named_arrays(state: State, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for key, value in state.items():
        if isinstance(value, dict):
            yield from _named_arrays(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray):
            yield f"{prefix}{key}", value


class DamagedPolicyError(Exception):
    """A policy's file does not hold what was written to it."""


def write_policy(path: Path, snapshot: Snapshot) -> None:
    # The metadata is one entry, because safetensors writes several in an order that varies.
    facts = {"updates": snapshot.version, "crc32": checksum(snapshot.online)}
    data = safetensors.numpy.save(snapshot.online, {"rollick": json.dumps(facts)})
    with replacing(path) as file:
        file.write(data)


def read_policy(path: Path) -> tuple[Snapshot, bool]:
    """Give the policy, and whether the file had a checksum to verify it by."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        facts = json.loads(metadata["rollick"]) if "rollick" in metadata else metadata
        version, expected = int(facts["updates"]), facts.get("crc32")
        if "rollick" not in metadata:
            weights = upgraded_weights(weights)
        elif expected != checksum(weights):
            raise DamagedPolicyError("its checksum is wrong")
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise DamagedPolicyError(repr(error)) from error
    return Snapshot(version, weights, weights), expected is not None


def checksum(weights: Arrays) -> int:
    crc = 0
    for name, array in sorted(weights.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc
