"""Decides where each part should run, as nodes join and leave the cluster."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from ..core.config.settings import OffPolicyConfig
from ..core.errors import NodeLostError
from .internals import draining_nodes
from .placement import Reservation, in_bundle

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Placement:
    """Says where a rollout actor is to run."""

    node_id: str
    kind: str
    is_remote: bool
    """If true, the replay is on another node."""
    options: dict[str, Any] = field(compare=False)


class Placements:
    """Gives each rollout actor the first of these places whose node is not draining:

    - a whole CPU, which it asks for if it has only a fraction of one, and gets when a worker joins;
    - its bundle of the reservation, which Ray moves to any node with room if its own is lost;
    - the learner's node, without a CPU of its own, if the run cannot go on without this actor.
    """

    def __init__(self, reservation: Reservation, elastic: bool) -> None:
        self._reservation, self._elastic, plan = reservation, elastic, reservation.plan
        self._count, self._share = plan.config.actor_count, plan.cpu_share
        self._essential = 1 if isinstance(plan.config, OffPolicyConfig) else self._count
        requests = self._count if elastic and self._share < 1 else 0
        self._requests = [ray.util.placement_group([{"CPU": 1}]) for _ in range(requests)]
        self._home = _nodes_of(reservation.group)[0]
        self._refreshed_at: float | None = None
        self.learner_node_is_draining = False
        self.rollouts: list[Placement | None] = []

    def watch(self) -> None:
        """Update the placements when it is time to, and raise if the learner's node is lost."""
        last = self._refreshed_at
        if last is None or (self._elastic and time.monotonic() - last >= _POLL_SECONDS):
            self._refresh()

    def release(self) -> None:
        for request in self._requests:
            ray.util.remove_placement_group(request)
        self._reservation.release()

    def _refresh(self) -> None:
        nodes, self._leaving = _nodes_of(self._reservation.group), draining_nodes()
        if not self._home or nodes[0] != self._home:
            raise NodeLostError("the learner's node was lost")
        self.learner_node_is_draining = self._home in self._leaving
        self.rollouts = [self._placement(index, nodes[1 + index]) for index in range(self._count)]
        self._refreshed_at = time.monotonic()

    def _placement(self, index: int, node: str) -> Placement | None:
        group = self._reservation.group
        if self._requests and self._stays(granted := _nodes_of(self._requests[index])[0]):
            return self._on(granted, "a whole CPU", in_bundle(self._requests[index], 0, num_cpus=1))
        if self._stays(node):
            options = in_bundle(group, 1 + index, num_cpus=self._share)
            return self._on(node, "its own place", options)
        if index < self._essential:
            return self._on(self._home, "the learner's node", in_bundle(group, 0, num_cpus=0))
        return None

    def _on(self, node: str, kind: str, options: dict[str, Any]) -> Placement:
        return Placement(node, kind, node != self._home, options)

    def _stays(self, node: str) -> bool:
        return bool(node) and (node == self._home or node not in self._leaving)


def _nodes_of(group: PlacementGroup) -> dict[int, str]:
    """Give each bundle's node, or an empty string if it has none."""
    nodes: dict[int, str] = ray.util.placement_group_table(group)["bundles_to_node_id"]
    return nodes
