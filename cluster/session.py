"""Joins a Ray cluster, or starts a private one that talks to nothing beyond this machine.

The process may be a user's script, so its variables, handlers and children are left as they were.
"""

import logging
import os
import resource
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..core.errors import RefusedError
from ..training.hardware import usable_cores
from ..training.signals import blocking_stop_signals
from .addresses import CONTACT_SECONDS, find_head, in_ray_job
from .reaper import Reaper

_OBJECT_STORE_BYTES = 2**30  # only chunks, batches and snapshots in transit are kept there
_HEAD_RESTART_SECONDS = 60  # as long as Ray's workers wait for a head to come back
_SET_BY_RAY_INIT = ("PYTHONBREAKPOINT", "RAY_USAGE_STATS_ENABLED")
MIN_OPEN_FILES = 256
_MAX_SOCKET_BYTES = 103  # Linux allows 107, and macOS this
_LONGEST_SOCKET = "session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def ray_session(address: str | None) -> Iterator[dict[str, str]]:
    """Join or start Ray, and give the environment variables that each worker should set."""
    environment = {"OMP_NUM_THREADS": "1"}  # the learner asks for more itself
    if callers_ray():
        _refuse_ray_client()
        yield environment
    elif address and address != "local":
        with joined_ray(address):
            yield environment
    else:
        with _started_ray(usable_cores()):
            yield environment | {"HOME": str(Path.home())}  # Ray itself has a temporary one


def callers_ray() -> bool:
    """Say whether the caller has already connected to Ray. That Ray is used, and left as it was."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    check_open_files()
    head = find_head(address, _HEAD_RESTART_SECONDS if in_ray_job() else CONTACT_SECONDS)
    import ray

    with _keeping_sigterm_handler():
        try:
            with _keeping_variables(*_SET_BY_RAY_INIT):
                ray.init(head, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise RefusedError(f"cannot join Ray at {address}: {one_line(error)}") from error
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def private_ray(cores: int) -> Iterator[None]:
    """Start a private Ray that commands started inside can join, as tests and benchmarks need."""
    with _started_ray(cores) as credentials, temporary_environment(credentials):
        yield


@contextmanager
def temporary_environment(settings: dict[str, str]) -> Iterator[None]:
    with _keeping_variables(*settings):
        os.environ.update(settings)
        yield


def one_line(error: Exception) -> str:
    """Put an error on one line, since Ray's messages have several and a refusal has one."""
    return " ".join(str(error).split())


@contextmanager
def _started_ray(cores: int) -> Iterator[dict[str, str]]:
    """Start a private Ray, and give the variables that another process would need to join it."""
    check_open_files()
    credentials = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on loopback only
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one to ~/.ray
    }
    with ExitStack() as stack:
        temp_dir = stack.enter_context(spare_temp_dir())
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="rollick-", dir=temp_dir))
        # Ray asks cloud metadata hosts where it is running, unless its home has this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        variables |= credentials | {"RAY_USAGE_STATS_ENABLED": "0"}
        from . import internals

        if os.environ.get("RAY_AUTH_MODE", "token") != "token":  # Ray reads this from nowhere else
            stack.callback(internals.reread_settings)
            stack.enter_context(temporary_environment({"RAY_AUTH_MODE": "token"}))
        internals.reread_settings()
        stack.enter_context(internals.using_token(credentials["RAY_AUTH_TOKEN"]))
        stack.enter_context(internals.loopback_only())
        stack.enter_context(_keeping_sigterm_handler())
        with _keeping_variables(*_SET_BY_RAY_INIT), blocking_stop_signals():
            reaper = stack.enter_context(closing(Reaper()))
            stack.callback(internals.disconnect)
            stack.callback(reaper.add_descendants)
            internals.start_local_ray(
                variables,
                reaper.add,
                temp_dir,
                # Nothing restarts a private Ray, so its processes should leave promptly.
                system_config={"gcs_rpc_server_reconnect_timeout_s": 5},
                num_cpus=cores,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
            reaper.add_descendants()
        yield credentials


def _refuse_ray_client() -> None:
    from ray.util.client import ray as client

    if client.is_connected():
        raise RefusedError(
            "this process uses Ray Client (ray://), which cannot drive a run. Run the script on a "
            "node of the cluster, or pass local=True"
        )


@contextmanager
def _keeping_variables(*names: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Restore the SIGTERM handler, since `ray.shutdown` leaves that of `ray.init` in place."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)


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
