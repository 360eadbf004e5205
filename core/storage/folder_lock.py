"""Locks a folder for one writer, and keeps that writer's files in it even if it is renamed."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import FolderLostError, RefusedError

LOCK_FILE = ".lock"

_BUSY = (errno.EACCES, errno.EAGAIN)
_held: dict[tuple[int, int], object] = {}  # a POSIX lock does not keep out this process's threads


class FolderLock:
    """Refers to the folder that was locked, even if it has been renamed since."""

    def __init__(self, path: Path, folder_fd: int, lock_fd: int) -> None:
        self._path, self._absolute, self._lock = path, path.absolute(), os.fstat(lock_fd)
        by_descriptor = Path(f"/proc/self/fd/{folder_fd}")
        self._anchor = by_descriptor if by_descriptor.exists() else self._absolute

    @property
    def anchor(self) -> Path:
        """Give a path that follows a renamed folder, and never leads to a new one of its name."""
        self._check(self._anchor)
        return self._anchor

    def check_in_place(self) -> None:
        self._check(self._absolute)

    def _check(self, folder: Path) -> None:
        try:
            if os.path.samestat((folder / LOCK_FILE).stat(), self._lock):
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        raise FolderLostError(
            f"{self._path} was deleted or moved while its run was live, so the run has stopped. "
            f"If it was moved, resume it where it is now"
        )


@contextmanager
def locking(path: Path) -> Iterator[FolderLock]:
    """Keep out other writers. The kernel releases the lock however this process ends."""
    in_use = RefusedError(f"{path} is in use by a run that is still live")
    with ExitStack() as release:
        try:
            release.callback(os.close, folder_fd := os.open(path, os.O_RDONLY))
            folder = os.fstat(folder_fd)
            if _held.setdefault(key := (folder.st_dev, folder.st_ino), release) is not release:
                raise in_use
            release.callback(_held.pop, key)
            lock_fd = os.open(LOCK_FILE, os.O_WRONLY | os.O_CREAT, 0o666, dir_fd=folder_fd)
            release.callback(os.close, lock_fd)
        except OSError as error:
            raise RefusedError(f"cannot write to {path}: {error.strerror}") from error
        try:
            # Unlike flock, lockf is not inherited by child processes.
            fcntl.lockf(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _BUSY:
                raise in_use from None
            raise RefusedError(f"cannot lock {path}: {error.strerror}") from error
        yield FolderLock(path, folder_fd, lock_fd)


def is_locked(path: Path) -> bool:
    """Say whether another process holds the lock. If the holder asked, it would lose the lock."""
    try:
        with (path / LOCK_FILE).open() as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in _BUSY and error.filename is None
    return False
