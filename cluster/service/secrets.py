"""The Ray token and the Redis password: files in the folder that `ROLLICK_SECRETS` names."""

import os
import secrets
from pathlib import Path

from ...core.files import replacing


def create_secrets() -> None:
    """Those that are there already are kept."""
    before = os.umask(0o077)
    try:
        for path in (_folder() / "token", _folder() / "redis-password"):
            if not path.exists():
                with replacing(path) as file:
                    file.write(secrets.token_hex(32).encode())
    finally:
        os.umask(before)


def redis_password() -> str | None:
    if "ROLLICK_SECRETS" not in os.environ:
        return None
    return (_folder() / "redis-password").read_text().strip()


def _folder() -> Path:
    return Path(os.environ["ROLLICK_SECRETS"])
