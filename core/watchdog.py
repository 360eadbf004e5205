"""Marks the call that this process is in, so that another thread can tell one that hangs."""

from typing import ClassVar


class Watchdog:
    """Wraps one call that might hang. A wait for another part must not be wrapped in it."""

    current: ClassVar["Watchdog | None"] = None

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        Watchdog.current = self

    def __exit__(self, *_: object) -> None:
        Watchdog.current = None
