"""Implements the entry point of a container that runs `ray start`."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ...training.hardware import available_memory, usable_cores
from .grace import GRACE_SECONDS, stop_event
from .paths import rays_folder
from .redis_proxy import start_redis_proxy
from .secrets import redis_password

_SAVING_SECONDS = 50
_POLL_SECONDS = 1.0
_VITAL = {"raylet", "gcs_server"}
_MIN_CORES, _MIN_BYTES = 2, 2**30
_OBJECT_STORE_BYTES = 2**30


def run_node(command: Sequence[str], share: float | None) -> int:
    """Run Ray. On SIGTERM, let the runs whose drivers are here save, and then pass it to Ray.

    Ray then drains the node, and the runs whose learners are here save and move.
    """
    asked = stop_event()
    ray = _start(command, share)
    vital: set[psutil.Process] = set()
    while not asked.wait(_POLL_SECONDS):
        if ray.poll() is not None:
            return 1
        with suppress(psutil.NoSuchProcess):
            vital |= {child for child in ray.children() if child.name() in _VITAL}
        if not all(map(_is_alive, vital)):  # `ray start` would idle on, and never be restarted
            ray.kill()
    deadline = time.monotonic() + GRACE_SECONDS
    drivers = [process for process in _descendants(ray) if _holds_a_run(process)]
    for driver in drivers:
        with suppress(psutil.NoSuchProcess):
            driver.terminate()
    psutil.wait_procs(drivers, _SAVING_SECONDS)
    with suppress(psutil.NoSuchProcess):
        ray.terminate()
        if psutil.wait_procs([ray], max(0, deadline - time.monotonic()))[1]:
            ray.kill()
    return 0


def _start(command: Sequence[str], share: float | None) -> psutil.Popen:
    """Start Ray. `share` limits its cores and memory, for workers that share a machine."""
    environment = os.environ.copy()
    if share is not None:
        cores = max(_MIN_CORES, int(usable_cores() * share))
        memory = max(_MIN_BYTES, int(available_memory() * share) - _OBJECT_STORE_BYTES)
        environment["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": cores, "memory": memory})
    if (address := environment.get("RAY_REDIS_ADDRESS")) and redis_password():
        environment["RAY_REDIS_ADDRESS"] = start_redis_proxy(address)
        # KubeRay's command has `--redis-password=$REDIS_PASSWORD`, which must expand to nothing.
        environment.pop("REDIS_PASSWORD", None)
    # A container that is started again still has this, and Ray would take it for a live cluster.
    (rays_folder() / "ray_current_cluster").unlink(missing_ok=True)
    return psutil.Popen(command, env=environment, start_new_session=True)


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _holds_a_run(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        locks = (Path(f.path) for f in process.open_files() if f.path.endswith("/.lock"))
        return any((lock.parent / "run.json").exists() for lock in locks)
    return False
