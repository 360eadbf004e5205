"""Where each part belongs, as nodes join and leave the cluster."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from ...core.errors import DisplacedError
from .internals import draining_nodes
from .placement import Reservation, in_bundle

_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class Berth:
    node_id: str
    kind: str
    distant: bool
    """Whether the replay is on another node."""
    options: dict[str, Any] = field(compare=False)


class Berths:
    """A rollout actor takes the first of these that is on a node that is staying:

    - a whole CPU, which it asks for if the run was squeezed in, and gets when a worker joins;
    - its bundle of the reservation, which Ray moves to any node with room if its own is lost;
    - a corner of the learner's node, if the run cannot go on without this actor.
    """

    def __init__(self, reservation: Reservation, elastic: bool) -> None:
        self._reservation, self._elastic, plan = reservation, elastic, reservation.plan
        self._count, self._share = plan.config.actor_count, plan.cpu_share
        self._essential = 1 if plan.config.family.uses_replay else self._count
        wishes = self._count if elastic and self._share < 1 else 0
        self._wishes = [ray.util.placement_group([{"CPU": 1}]) for _ in range(wishes)]
        self._home = _nodes_of(reservation.group)[0]
        self._looked_at: float | None = None
        self.home_is_leaving = False
        self.rollouts: list[Berth | None] = []

    def watch(self) -> None:
        """Raises if the learner's node is lost."""
        last = self._looked_at
        if last is None or (self._elastic and time.monotonic() - last >= _LOOK_SECONDS):
            self._look()

    def release(self) -> None:
        for wish in self._wishes:
            ray.util.remove_placement_group(wish)
        self._reservation.release()

    def _look(self) -> None:
        nodes, self._leaving = _nodes_of(self._reservation.group), draining_nodes()
        if not self._home or nodes[0] != self._home:
            raise DisplacedError("the learner's node was lost")
        self.home_is_leaving = self._home in self._leaving
        self.rollouts = [self._berth(index, nodes[1 + index]) for index in range(self._count)]
        self._looked_at = time.monotonic()

    def _berth(self, index: int, node: str) -> Berth | None:
        group = self._reservation.group
        if self._wishes and self._stays(granted := _nodes_of(self._wishes[index])[0]):
            return self._on(granted, "a whole CPU", in_bundle(self._wishes[index], 0, num_cpus=1))
        if self._stays(node):
            return self._on(
                node, "its own place", in_bundle(group, 1 + index, num_cpus=self._share)
            )
        if index < self._essential:
            return self._on(self._home, "the learner's node", in_bundle(group, 0, num_cpus=0))
        return None

    def _on(self, node: str, kind: str, options: dict[str, Any]) -> Berth:
        return Berth(node, kind, node != self._home, options)

    def _stays(self, node: str) -> bool:
        return bool(node) and (node == self._home or node not in self._leaving)


def _nodes_of(group: PlacementGroup) -> dict[int, str]:
    """By bundle. One that has no node has an empty string."""
    nodes: dict[int, str] = ray.util.placement_group_table(group)["bundles_to_node_id"]
    return nodes
