"""Code that a Python caller hands over as objects. It goes to the workers, and never to disk."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from .errors import RefusedError

NO_IMPORT_PATH = "__main__"

LENT: dict[str, Any] = {}
"""By the reference that stands for each in the config."""


def attribute(owner: Any, dotted_name: str) -> Any:
    """None if there is no such thing."""
    for name in dotted_name.split("."):
        owner = getattr(owner, name, None)
    return owner


def reference_to(thing: Any) -> str:
    """Its import path, if it has one."""
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "")
    if attribute(sys.modules.get(module), name) is thing:
        return f"{module}:{name}"
    return f"{NO_IMPORT_PATH}:{getattr(thing, '__name__', type(thing).__name__).strip('<>')}"


@contextmanager
def lending(things: Mapping[str, Any]) -> Iterator[None]:
    before = LENT.copy()
    LENT.update(things)
    try:
        yield
    finally:
        LENT.clear()
        LENT.update(before)


def pack_lent() -> bytes:
    """With this process's import path, where the modules that the code refers to are."""
    try:
        code = cloudpickle.dumps(LENT)
    except (TypeError, pickle.PicklingError) as error:
        raise RefusedError(f"cannot send {', '.join(LENT)} to the actors: {error}") from error
    return pickle.dumps(([str(Path(folder).absolute()) for folder in sys.path], code))


def unpack_lent(packed: bytes) -> None:
    folders, code = pickle.loads(packed)
    sys.path += [folder for folder in folders if folder not in sys.path]
    LENT.update(pickle.loads(code))
