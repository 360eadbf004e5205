"""Decides when a run should give back the resources that it can do without.

Runs never talk to each other. Each reads the others' needs from Ray's table of placement groups,
where those that are optional are known by their names.
"""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

_PREFIX = "rollick-optional-"
_WAITING = ("PENDING", "RESCHEDULING")

Group = Mapping[str, Any]
"""Holds what `ray.util.placement_group_table` says of one group."""


class Turn(Enum):
    """Says what a run may do about optional resources."""

    ASK = auto()
    WAIT = auto()
    """It keeps what it has, and withdraws its requests, since the next place is another's."""
    GIVE_WAY = auto()


def new_owner() -> str:
    return f"{_PREFIX}{secrets.token_hex(4)}"


def optional_name(owner: str) -> str:
    return f"{owner}-{secrets.token_hex(4)}"


def whose_turn(owner: str, groups: Iterable[Group], free: Mapping[str, float]) -> Turn:
    """A job that could start comes first. After that, runs that want more hold equal numbers."""
    groups = list(groups)
    granted = [group for group in groups if _owner(group) and group["state"] == "CREATED"]
    waiting = [group for group in groups if group["state"] in _WAITING]
    held, could_be_free = Counter(map(_owner, granted)), Counter(free) + _total(granted)
    holds_most = held[owner] == max(held.values(), default=0) > 0
    if any(not _owner(group) and _total([group]) <= could_be_free for group in waiting):
        return Turn.GIVE_WAY if holds_most else Turn.WAIT
    fewest = min((held[_owner(group)] for group in waiting if _owner(group)), default=held[owner])
    if holds_most and fewest + 1 < held[owner]:
        return Turn.GIVE_WAY
    return Turn.WAIT if fewest < held[owner] else Turn.ASK


def _owner(group: Group) -> str:
    """Give the run that an optional group belongs to, or an empty string for any other group."""
    name: str = group["name"]
    return name.rpartition("-")[0] if name.startswith(_PREFIX) else ""


def _total(groups: Iterable[Group]) -> Counter[str]:
    total = Counter[str]()
    for group in groups:
        for bundle in group["bundles"].values():
            total.update(bundle)
    return total
