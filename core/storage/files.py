"""Writes files so that a crash, a power cut or a full disk cannot leave one half written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import RefusedError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file atomically: `path` is unchanged until all the new contents are on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):  # the first error is the one to report
            partial.unlink()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def writing_output(path: Path) -> Iterator[BinaryIO]:
    """Write atomically to a file that the user named, and raise `RefusedError` on failure."""
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        if error.filename and Path(error.filename).parent != path.parent:
            raise
        raise RefusedError(f"cannot write {path}: {error.strerror or error}") from error
