"""Gets a run its reservation: within a short wait, or by queueing for as long as it takes."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import ray
from ray.util.placement_group import PlacementGroup

from ...core import clock
from ...core.config import Config
from ...core.errors import RefusedError, ShortageError
from ...core.loading import Request
from ...core.types import EnvSpec
from ..planning import insists_on_gpu, make_plan
from .placement import Reservation, survey, usable_nodes

_RESERVATION_SECONDS = 20
_TURN_SECONDS = 1
_MOST_WISHED_FOR = 1_000


def reserve(request: Request, spec: EnvSpec, started: float, memory: int | None) -> Reservation:
    site = survey(request.config, memory)
    reservation = Reservation(make_plan(request, spec, started, site.hardware, on_ray=True), site)
    if not reservation.group.wait(_RESERVATION_SECONDS):
        reservation.release()
        raise RefusedError(reservation.shortfall())
    return reservation


def queue(
    request: Request, spec: EnvSpec, started: float, waiting: Callable[[str], None]
) -> Reservation:
    """The run holds nothing while it waits, and the wait is not taken from its minutes."""
    spent = clock.now() - started
    while not (reservation := _wait_on_these_nodes(request, spec, started, waiting)):
        pass
    plan = reservation.plan
    reservation.plan = replace(plan, budget=plan.budget.after(spent))
    return reservation


def _wait_on_these_nodes(
    request: Request, spec: EnvSpec, started: float, waiting: Callable[[str], None]
) -> Reservation | None:
    """None if a node joins or leaves first, since the plan then needs making again."""
    nodes = usable_nodes().keys()
    with ExitStack() as withdrawal:
        try:
            site = survey(request.config, queueing=True)
            plan = make_plan(request, spec, started, site.hardware, on_ray=True)
        except ShortageError as shortage:
            withdrawal.callback(ray.util.remove_placement_group, _wish_for(request.config))
            while usable_nodes().keys() == nodes:
                waiting(str(shortage))
                time.sleep(_TURN_SECONDS)
            return None
        reservation = Reservation(plan, site)
        withdrawal.callback(reservation.release)
        while not reservation.group.wait(_TURN_SECONDS):
            if usable_nodes().keys() != nodes:
                return None
            waiting(reservation.shortfall())
        withdrawal.pop_all()
        return reservation


def _wish_for(config: Config) -> PlacementGroup:
    """A pending request is what makes an autoscaler add nodes."""
    home = {"CPU": 1.0} | ({"GPU": 1.0} if insists_on_gpu(config) else {})
    actors = min(config.actor_count, _MOST_WISHED_FOR)
    wish: PlacementGroup = ray.util.placement_group([home] + [{"CPU": 1.0}] * actors)
    return wish
