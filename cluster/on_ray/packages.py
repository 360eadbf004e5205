"""How long Ray may take to install a job's packages. Nothing should give up sooner."""

from collections.abc import Mapping
from typing import Any

from ray.runtime_env import RuntimeEnvConfig

from .internals import install_attempts

_INSTALLERS = ("pip", "uv", "conda")
_UNLIMITED_SECONDS = 24 * 3600


def install_seconds(runtime_env: Mapping[str, Any]) -> float:
    """The limit on each node, over all of Ray's attempts. It is 0 for a job with no packages."""
    if not any(runtime_env.get(installer) for installer in _INSTALLERS):
        return 0.0
    config = {**RuntimeEnvConfig.default_config(), **(runtime_env.get("config") or {})}
    seconds = config["setup_timeout_seconds"]
    return float(_UNLIMITED_SECONDS if seconds == -1 else seconds * install_attempts())
