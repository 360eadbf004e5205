"""Spares the garbage collector the libraries' own objects, which never die."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """With torch, this saves a third of the time to start and to exit.

    Not for a user's code: a file that it left open might never be flushed.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
