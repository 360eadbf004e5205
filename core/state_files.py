"""A state as one `.npz` file: its arrays, and a JSON tree that points to them. No pickle."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .errors import NotFiniteError
from .files import replacing
from .types import Array, State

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
    """Raises if the file is damaged: the format has a checksum for each array."""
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
