"""Decides how many rollout actors a run should ask for, from how busy its parts are."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..core.config.settings import Config
from .relocation import Placements

_WINDOW_SECONDS = 4.0
_BOTTLENECK_SHARE = 0.75  # a part that is busy for this share of the time sets the pace
_MAX_GROWTH = 8  # at one decision
_MAX_ACTORS = 256


class Load(NamedTuple):
    """Holds the seconds that the learner and the replay have been busy for, at one moment."""

    seconds: float
    actor_count: int
    learner: float
    replay: float

    def shares_since(self, before: "Load") -> dict[str, float]:
        """Give the share of the time for which each part was busy."""
        seconds = self.seconds - before.seconds
        return {
            "learner": (self.learner - before.learner) / seconds,
            "replay": (self.replay - before.replay) / seconds,
        }


def useful_actors(count: int, busy: dict[str, float]) -> int:
    """Give the number of actors whose steps the learner and the replay could keep up with.

    The actors' own time is no guide: their copies go on stepping while they wait for the replay.
    """
    growth = _BOTTLENECK_SHARE / max(*busy.values(), 1e-9)
    return max(count, min(math.ceil(count * min(growth, _MAX_GROWTH)), _MAX_ACTORS))


class Autoscaler:
    """Raises a run's demand while its actors are the bottleneck, and tells the user of changes."""

    def __init__(self, config: Config, placements: Placements, say: Callable[[str], None]) -> None:
        self._config, self._placements, self._say = config, placements, say
        self._is_on, self._count = bool(config.actors.elastic), config.actor_count
        self._window_start: Load | None = None
        self._has_advised = False

    def observe(self, load: Load, is_steady: bool, is_learning: bool) -> None:
        """`is_steady` is false while any part is starting."""
        if not self._is_on:
            return
        if load.actor_count != self._count:
            self._announce(load.actor_count)
        # In the warm-up any learner is idle, so only a run on a slow simulator grows then.
        if not is_steady or not (is_learning or self._config.env.processes):
            self._window_start = None
        elif self._window_start is None:
            self._window_start = load
        elif load.seconds - self._window_start.seconds >= _WINDOW_SECONDS:
            self._decide(load.actor_count, load.shares_since(self._window_start), is_learning)
            self._window_start = load

    def give_up(self, cause: str) -> None:
        self._is_on = False
        self._say(f"Going on with the first actors only, since a new one could not start: {cause}")

    def _decide(self, count: int, busy: dict[str, float], is_learning: bool) -> None:
        wanted = useful_actors(count, busy)
        self._placements.wanted = wanted if is_learning else min(wanted, _MAX_GROWTH)
        part = max(busy, key=busy.__getitem__)
        if busy[part] >= _BOTTLENECK_SHARE and self._placements.has_room and not self._has_advised:
            self._has_advised = True
            share = min(1, busy[part])
            self._say(f"More workers would not help: the {part} is busy {share:.0%} of the time.")

    def _announce(self, count: int) -> None:
        cause = "the actors are the bottleneck, and there is room"
        if count < self._count:
            cause = (
                "another run needs the room" if self._placements.gave_way else "a worker has left"
            )
        envs = self._config.actors.envs_per_actor
        self._say(f"Now {count} x {envs} environments: {cause}.")
        self._count, self._window_start = count, None
        self._has_advised = self._placements.gave_way = False
