"""Runs Ray or Redis as a container's entry point, and lets runs save when it is stopped."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from ..reaper import is_alive
from .machine_share import MachineShare
from .paths import rays_folder
from .redis_proxy import start_redis_proxy
from .secrets import create_secrets, redis_password

_SAVING_SECONDS = 50
_POLL_SECONDS = 1.0
_VITAL = {"raylet", "gcs_server"}
_OPEN_FILES = 65_536
_REDIS_POLL_SECONDS = 0.25
GRACE_SECONDS = 60
"""An entry point ends within this long after SIGTERM. The containers allow 70 seconds."""


def run_node(command: Sequence[str], share: MachineShare | None) -> int:
    """Run Ray. On SIGTERM, let the runs whose drivers are here save, and then pass it to Ray.

    Ray then drains the node, and the runs whose learners are here save and move.
    """
    asked = stop_event()
    # `ray start` prints advice that is wrong in a container, so it is shown only if Ray ends.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        if code := _watch_node(_start(command, share, output), share, asked):
            output.seek(0)
            sys.stderr.write(output.read())
    return code


def _watch_node(ray: psutil.Popen, share: MachineShare | None, asked: threading.Event) -> int:
    vital: set[psutil.Process] = set()
    while not asked.wait(_POLL_SECONDS):
        if ray.poll() is not None:
            return 1
        with suppress(psutil.NoSuchProcess):
            vital |= {child for child in ray.children() if child.name() in _VITAL}
        if not all(map(is_alive, vital)):  # `ray start` would idle on, and never be restarted
            ray.kill()
        elif share:
            share.keep_to(vital)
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


def _start(command: Sequence[str], share: MachineShare | None, output: IO[str]) -> psutil.Popen:
    environment = os.environ.copy()
    if share:
        environment["RAY_OVERRIDE_RESOURCES"] = json.dumps(share.claimed)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # KubeRay's own command raises it too
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    if (address := environment.get("RAY_REDIS_ADDRESS")) and redis_password():
        environment["RAY_REDIS_ADDRESS"] = start_redis_proxy(address)
        # KubeRay's command has `--redis-password=$REDIS_PASSWORD`, which must expand to nothing.
        environment.pop("REDIS_PASSWORD", None)
    # A container that is started again still has this, and Ray would take it for a live cluster.
    (rays_folder() / "ray_current_cluster").unlink(missing_ok=True)
    return psutil.Popen(command, env=environment, start_new_session=True, stdout=output)


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def _holds_a_run(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        locks = (Path(f.path) for f in process.open_files() if f.path.endswith("/.lock"))
        return any((lock.parent / "run.json").exists() for lock in locks)
    return False


def run_redis(options: Sequence[str]) -> int:
    """Run Redis. On SIGTERM, wait for its clients, or Ray's head would die while runs save."""
    create_secrets()
    asked = stop_event()
    command = ["redis-server", "-", *options]  # its password is then on no command line
    redis = psutil.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    with redis.stdin:
        redis.stdin.write(f"requirepass {redis_password()}\n".encode())
    while not asked.wait(_REDIS_POLL_SECONDS):
        if redis.poll() is not None:
            return 1
    deadline = time.monotonic() + GRACE_SECONDS
    while redis.poll() is None and time.monotonic() < deadline and _has_clients(redis):
        time.sleep(_REDIS_POLL_SECONDS)
    if redis.poll() is None:
        redis.terminate()
    return 1 if redis.wait() else 0


def _has_clients(redis: psutil.Process) -> bool:
    return any(each.status == psutil.CONN_ESTABLISHED for each in redis.net_connections("tcp"))


def stop_event() -> threading.Event:
    asked = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: asked.set())
    return asked
