"""Runs Redis in its container. It starts first, so it makes the stack's secrets."""

import subprocess
import time
from collections.abc import Sequence

import psutil

from .grace import GRACE_SECONDS, stop_event
from .secrets import create_secrets, redis_password

_POLL_SECONDS = 0.25


def run_redis(options: Sequence[str]) -> int:
    """Run Redis. On SIGTERM, wait for its clients, or Ray's head would die while runs save."""
    create_secrets()
    asked = stop_event()
    command = ["redis-server", "-", *options]  # its password is then on no command line
    redis = psutil.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    with redis.stdin:
        redis.stdin.write(f"requirepass {redis_password()}\n".encode())
    while not asked.wait(_POLL_SECONDS):
        if redis.poll() is not None:
            return 1
    deadline = time.monotonic() + GRACE_SECONDS
    while redis.poll() is None and time.monotonic() < deadline and _has_clients(redis):
        time.sleep(_POLL_SECONDS)
    if redis.poll() is None:
        redis.terminate()
    return 1 if redis.wait() else 0


def _has_clients(redis: psutil.Process) -> bool:
    return any(each.status == psutil.CONN_ESTABLISHED for each in redis.net_connections("tcp"))
