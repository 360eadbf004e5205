"""Joins a Ray cluster, or starts a private one that talks to nothing beyond this machine."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from ...core.errors import RefusedError
from ..hardware import usable_cores
from ..reaper import end, start_reaper
from ..signals import sheltering_children

_OBJECT_STORE_BYTES = 2**30  # only chunks, batches and snapshots in transit are kept there


@contextmanager
def ray_session(address: str | None) -> Iterator[dict[str, str]]:
    """Gives the environment variables that each worker should set before it works."""
    environment = {"OMP_NUM_THREADS": "1"}  # the learner asks for more itself
    if callers_ray():
        yield environment
        return
    if not address:
        environment["HOME"] = str(Path.home())  # Ray itself is given a temporary one
    with joined_ray(address) if address else private_ray(usable_cores()):
        yield environment


def callers_ray() -> bool:
    """Whether this process is in a Ray already. If so, it is used, and left as it was."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise RefusedError(f"cannot join Ray at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray(cores: int) -> Iterator[None]:
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: listen on loopback only
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_gcs_rpc_server_reconnect_timeout_s": "5",  # nothing restarts it, so leave promptly
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one to ~/.ray
    }
    others = set(psutil.Process().children(recursive=True))

    def started() -> set[psutil.Process]:
        return set(psutil.Process().children(recursive=True)) - others

    with temporary_environment(settings), ExitStack() as cleanup:
        home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rollick-"))
        import ray
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        # This process may have had a Ray of its own before, and may start another after.
        constants, tokens = ray._private.ray_constants, AuthenticationTokenLoader.instance()
        cleanup.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
        cleanup.callback(tokens.reset_cache)
        constants.ENABLE_RAY_CLUSTER = False
        tokens.reset_cache()
        # Ray asks cloud metadata hosts where it is running, unless its home has this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            own_home = {"PYTHONUSERBASE": site.getuserbase(), "HOME": home}
            with temporary_environment(own_home), sheltering_children():
                ray.init(
                    "local",
                    num_cpus=cores,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
                cleanup.enter_context(start_reaper(started()))
            yield
        finally:
            processes = started()
            ray._private.worker._global_node = None  # or Ray would try SIGTERM on each, and wait
            ray.shutdown()
            end(processes)
            psutil.wait_procs(processes, timeout=2)


@contextmanager
def temporary_environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
