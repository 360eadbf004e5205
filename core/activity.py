"""The call that this process is in, so that another thread can tell one that hangs."""

from typing import ClassVar


class Activity:
    """Wraps one call that might never return. Waiting for another part is not such a call."""

    current: ClassVar["Activity | None"] = None

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        Activity.current = self

    def __exit__(self, *_: object) -> None:
        Activity.current = None
