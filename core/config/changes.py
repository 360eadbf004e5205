"""Says which settings saved weights depend on, and refuses a change to them."""

from collections.abc import Iterable

from ..errors import RefusedError
from ..user_code import NO_IMPORT_PATH
from .settings import Settings

_READING = ("env.flatten", "env.action_masks", "env.float64", "env.screen_size", "env.factored")


def shaping_settings(settings: Settings) -> list[str]:
    """Give the keys that decide what a policy's weights are, and what they read."""
    prefixes = ("network.", "table.", *_READING)
    return [key for key in settings if key.startswith(prefixes) and key != "network.precision"]


def check_same(now: Settings, then: Settings, keys: Iterable[str], change: str) -> None:
    """`change` says in a refusal what a setting cannot do."""
    for key in keys:
        old, new = then.get(key, now[key]), now[key]
        if key in ("network.encoder", "env.action_masks"):  # code may move, and unset means off
            old, new = bool(old), bool(new)
        elif key in ("algo", "env.id"):
            source, _, name = str(old).rpartition(":")
            has_moved = source == NO_IMPORT_PATH or (source and new.endswith(f":{name}"))
            new = old if has_moved else new
        if old != new:
            raise RefusedError(
                f"{key} cannot {change}: what the run has saved was made with {key}={old}"
            )
