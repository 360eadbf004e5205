"""Keeps the Ray token and the Redis password in the folder that `ROLLICK_SECRETS` names."""

import os
import re
import secrets
import sys
from pathlib import Path

from ...core.storage.files import replacing

_EXPOSED_PASSWORD = re.compile("[0-9a-f]{64}")
"""Matches the passwords that Rollick 0.3 made, and put on Ray's command lines."""


def create_secrets() -> None:
    """Make any missing secret, and replace a password that other users may have seen."""
    token, password = _folder() / "token", _folder() / "redis-password"
    if not token.exists():
        _write(token, secrets.token_hex(32))
    if not password.exists():
        _write(password, secrets.token_urlsafe(48))
    elif _EXPOSED_PASSWORD.fullmatch(password.read_text()) and os.access(_folder(), os.W_OK):
        _write(password, secrets.token_urlsafe(48))
        print("Replaced Redis's password, which Rollick 0.3 showed in `ps`.", file=sys.stderr)


def redis_password() -> str | None:
    if "ROLLICK_SECRETS" not in os.environ:
        return None
    return (_folder() / "redis-password").read_text().strip()


def _folder() -> Path:
    return Path(os.environ["ROLLICK_SECRETS"])


def _write(path: Path, secret: str) -> None:
    before = os.umask(0o077)
    try:
        with replacing(path) as file:
            file.write(secret.encode())
    finally:
        os.umask(before)
