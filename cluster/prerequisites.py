"""Checks what Ray needs of this machine: enough open files, and a short path for its sockets."""

import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import RefusedError

MIN_OPEN_FILES = 256
_MAX_SOCKET_BYTES = 103  # Linux allows 107, and macOS this
_LONGEST_SOCKET = "session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def check_open_files() -> None:
    """Refuse a hard limit under which Ray would abort or hang. Ray raises the soft limit itself."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < MIN_OPEN_FILES:
        raise RefusedError(
            f"Ray needs at least {MIN_OPEN_FILES} open files, and the limit here is {hard}. "
            f"Raise it (ulimit -n), or train with --local"
        )


@contextmanager
def spare_temp_dir() -> Iterator[Path | None]:
    """Give None if Ray can use its default folder, and otherwise a temporary one that it can."""
    default = Path(os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", "/tmp")), "ray")
    if _is_usable(default):
        yield None
        return
    for parent in _SHORT_FOLDERS:
        try:
            spare = tempfile.TemporaryDirectory("", "rollick-", parent, ignore_cleanup_errors=True)
        except OSError:
            continue
        with spare as folder:
            yield Path(folder)
        return
    raise RefusedError(
        f"Ray cannot keep its sockets in {default}, nor in {', '.join(_SHORT_FOLDERS)}. "
        f"Set TMPDIR to a writable folder with a short path"
    )


def _is_usable(folder: Path) -> bool:
    if folder.is_absolute() and len(os.fsencode(folder / _LONGEST_SOCKET)) <= _MAX_SOCKET_BYTES:
        # Ray makes its folder itself, and opens it to the machine's other users.
        with suppress(OSError), tempfile.TemporaryFile(dir=_existing(folder)):
            return True
    return False


def _existing(folder: Path) -> Path:
    return folder if folder.exists() else folder.parent
