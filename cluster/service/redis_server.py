"""The entry point of the Redis container. It starts first, so it makes the stack's secrets."""

import os
from collections.abc import Sequence
from typing import NoReturn

from .secrets import create_secrets, redis_password


def run_redis(options: Sequence[str]) -> NoReturn:
    """Redis reads its password from standard input, so it is on no command line."""
    create_secrets()
    reading, writing = os.pipe()
    os.write(writing, f"requirepass {redis_password()}\n".encode())
    os.close(writing)
    os.dup2(reading, 0)
    os.execvp("redis-server", ["redis-server", "-", *options])
