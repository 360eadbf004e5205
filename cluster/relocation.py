"""Decides where each rollout actor should run, as nodes and other runs come and go."""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from ..core.config.settings import OffPolicyConfig
from ..core.errors import NodeLostError
from .internals import draining_nodes
from .placement import Reservation, in_bundle, usable_nodes
from .sharing import Turn, new_owner, optional_name, whose_turn

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Placement:
    """Says where a rollout actor is to run."""

    node_id: str
    kind: str
    is_remote: bool
    """If true, the replay is on another node."""
    options: dict[str, Any] = field(compare=False)


@dataclass
class _Request:
    """Holds an optional placement group. While it is pending, an autoscaler sees it as demand."""

    group: PlacementGroup
    bundle: dict[str, float]
    node: str = ""


class Placements:
    """Gives each rollout actor the first of these places whose node is not draining:

    - an optional group, which is all that an actor that the run gained has. One of the first
      actors asks for a whole CPU in this way, if it has only a fraction of one;
    - its bundle of the reservation, which Ray moves to any node with room if its own is lost;
    - the learner's node, without a CPU of its own, if the run cannot go on without this actor.
    """

    def __init__(self, reservation: Reservation, nodes_change: bool) -> None:
        self._reservation, self._plan = reservation, (plan := reservation.plan)
        self._count, self._owner = plan.config.actor_count, new_owner()
        self._essential = 1 if isinstance(plan.config, OffPolicyConfig) else self._count
        # Copies in processes of their own use cores that their actor has not reserved.
        self._is_squeezed = nodes_change and plan.cpu_share < 1 and not plan.config.env.processes
        self._requests: dict[int, _Request] = {}  # by the number of the actor that each is for
        self._retired: list[PlacementGroup] = []
        self._home, self._nodes_change = _nodes_of(reservation.group)[0], nodes_change
        self._refreshed_at: float | None = None
        self.learner_node_is_draining = self.has_room = self.gave_way = False
        self.rollouts: list[Placement | None] = []
        self.wanted = self._count
        """The number of actors to ask for. Lowering it only withdraws requests."""

    def watch(self) -> None:
        """Update the placements when it is time to, and raise if the learner's node is lost."""
        last, may_change = (
            self._refreshed_at,
            self._nodes_change or self._plan.config.actors.elastic,
        )
        if last is None or (may_change and time.monotonic() - last >= _POLL_SECONDS):
            self._refresh()

    def shed_gained_actors(self) -> None:
        self.wanted = self._count
        for index in [index for index in self._requests if index >= self._count]:
            self._retire(index)
        self.rollouts[self._count :] = [None] * len(self.rollouts[self._count :])

    def release(self) -> None:
        for group in (*self._retired, *(request.group for request in self._requests.values())):
            ray.util.remove_placement_group(group)
        self._reservation.release()

    def _refresh(self) -> None:
        nodes, self._leaving = _nodes_of(self._reservation.group), draining_nodes()
        if not self._home or nodes[0] != self._home:
            raise NodeLostError("the learner's node was lost")
        self.learner_node_is_draining = self._home in self._leaving
        if self._retired:  # their actors have had a moment to close their environments
            while self._retired:
                ray.util.remove_placement_group(self._retired.pop())
        elif self._is_squeezed or self._plan.config.actors.elastic:  # once Ray has used that room
            self._update_requests()
        count = max(len(self.rollouts), self._count, 1 + max(self._granted, default=0))
        self.rollouts = [self._placement(index, nodes.get(1 + index)) for index in range(count)]
        self._refreshed_at = time.monotonic()

    @property
    def _granted(self) -> list[int]:
        return [index for index, request in self._requests.items() if request.node]

    def _update_requests(self) -> None:
        table, free = ray.util.placement_group_table(), ray.available_resources()
        bundle = self._bundle_to_gain()
        self.has_room = free.get("CPU", 0) >= bundle["CPU"]
        turn = whose_turn(self._owner, table.values(), free)
        for index, request in list(self._requests.items()):
            request.node = table[request.group.id.hex()]["bundles_to_node_id"][0]
            is_unwanted = index >= self.wanted or request.bundle != bundle
            is_outdated = index >= self._count and is_unwanted
            if request.node in self._leaving:
                self._retire(index)
            elif not request.node and (is_outdated or turn is not Turn.ASK):
                ray.util.remove_placement_group(self._requests.pop(index).group)
        if turn is Turn.GIVE_WAY and self._granted:
            self._retire(max(self._granted))
            self.gave_way = True
        if turn is Turn.ASK:
            for index in range(0 if self._is_squeezed else self._count, self.wanted):
                if index not in self._requests:
                    self._ask(index, {"CPU": 1} if index < self._count else bundle)

    def _bundle_to_gain(self) -> dict[str, float]:
        """Give what a gained actor reserves, lowered so that the smallest node can take one."""
        nodes, needed = usable_nodes().values(), self._plan.actor_bytes
        cpus = min([self._plan.config.actors.cpus, *(node["CPU"] for node in nodes)])
        # It reserves twice its memory, since the first actors and evaluation reserve none.
        memories = (memory for node in nodes if (memory := node.get("memory", 0)) >= needed)
        return {"CPU": cpus, "memory": min([2 * needed, *memories])}

    def _ask(self, index: int, bundle: dict[str, float]) -> None:
        group = ray.util.placement_group([bundle], name=optional_name(self._owner))
        self._requests[index] = _Request(group, bundle)

    def _retire(self, index: int) -> None:
        self._retired.append(self._requests.pop(index).group)

    def _placement(self, index: int, node: str | None) -> Placement | None:
        group = self._reservation.group
        if (request := self._requests.get(index)) and request.node:
            return self._on(request.node, "a whole CPU", in_bundle(request.group, 0, num_cpus=1))
        if node and (node == self._home or node not in self._leaving):
            options = in_bundle(group, 1 + index, num_cpus=self._plan.cpu_share)
            return self._on(node, "its own place", options)
        if index < self._essential:
            return self._on(self._home, "the learner's node", in_bundle(group, 0, num_cpus=0))
        return None

    def _on(self, node: str, kind: str, options: dict[str, Any]) -> Placement:
        return Placement(node, kind, node != self._home, options)


def _nodes_of(group: PlacementGroup) -> dict[int, str]:
    """Give each bundle's node, or an empty string if it has none."""
    nodes: dict[int, str] = ray.util.placement_group_table(group)["bundles_to_node_id"]
    return nodes
