"""Finds out what the cluster has, and reserves a run's share of it all at once."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ..core import clock
from ..core.config.settings import Config
from ..core.errors import RefusedError, ShortageError
from ..core.specs import EnvSpec
from ..learner.device import gpu_fault
from ..training.hardware import available_memory
from ..training.planning import GIB, Hardware, Plan, insists_on_gpu, make_plan
from ..training.requests import Request
from .internals import draining_nodes, node_resources

_PROCESSES_BYTES = 2 * GIB  # a run's processes use about this on the learner's node

T = TypeVar("T")
_RESERVATION_SECONDS = 20
_POLL_SECONDS = 1
_PLANNED_RESOURCES = ("CPU", "GPU", "memory")
_MAX_REQUESTED_ACTORS = 1_000


@dataclass(frozen=True)
class ClusterResources:
    """Describes the cluster as a run finds it."""

    hardware: Hardware
    node_id: str | None
    """Names the node for the learner and the replay. None means any node that has room."""


def usable_nodes() -> dict[str, dict[str, float]]:
    """Give the resources of each node that can take work, by its id."""
    leaving = draining_nodes()
    return {
        node_id: {name: offered[name] for name in _PLANNED_RESOURCES if offered.get(name)}
        for node_id, offered in node_resources().items()
        if offered.get("CPU") and node_id not in leaving
    }


def inspect_cluster(
    config: Config, memory: int | None = None, queueing: bool = False
) -> ClusterResources:
    """Choose the learner's node, and measure the cluster's hardware.

    `memory` is what the only node had before Ray started, if Ray was started for this run. A run
    that queues is fitted to what a node will have when its turn comes, not to what is free.
    """
    if not (nodes := usable_nodes()):
        raise ShortageError("the run needs a CPU, and the cluster has 0")
    by_memory = sorted(nodes, key=lambda n: -nodes[n].get("memory", 0))
    counted = [n for n in by_memory if "GPU" in nodes[n] and config.learner.device != "cpu"]
    with_gpu, fault = _first_working_gpu(counted)
    if insists_on_gpu(config) and not with_gpu:
        if fault:
            raise RefusedError(f"the learner needs a GPU. Ray counts one, but {fault}")
        raise ShortageError("the learner needs 1 GPU, and the cluster has 0")
    home = nodes.pop(node_id := with_gpu or by_memory[0])
    reservable = int(home.get("memory", 0))
    if queueing:  # a small node keeps some room for a replay, though its processes may crowd it
        memory, reservable = sys.maxsize, max(reservable - _PROCESSES_BYTES, reservable // 4)
    elif memory is None:
        memory = _run_on(node_id, available_memory)
    node_cores, others = max(1, int(home["CPU"])), tuple(int(n["CPU"]) for n in nodes.values())
    cores, gpu = node_cores + sum(others), bool(with_gpu)
    hardware = Hardware(cores, node_cores, memory, gpu, reservable, others, None if gpu else fault)
    # A job may take any node with room, unless another's GPU is known not to work.
    return ClusterResources(hardware, None if queueing and not (gpu and fault) else node_id)


def _first_working_gpu(nodes: list[str]) -> tuple[str | None, str | None]:
    """Give the first node on whose GPU torch runs, and why it failed on any that was tried before.

    Ray also counts GPUs that torch cannot use: Apple's, AMD's, and those with an old driver.
    """
    fault = None
    for node_id in nodes:
        if (found := _run_on(node_id, _gpu_fault)) is None:
            return node_id, fault
        fault = found
    return None, fault


def _gpu_fault() -> str | None:
    """Wrap `gpu_fault`, because `ray.remote` does not take a cached function."""
    return gpu_fault()


def _run_on(node_id: str, function: Callable[[], T]) -> T:
    """Call a function on a node, in a worker that then ends and so keeps no GPU memory."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(max_calls=1)(function).options(num_cpus=0, scheduling_strategy=there)
    answer: T = ray.get(task.remote())
    return answer


class Reservation:
    """Reserves one placement group, so a run never holds half its needs and waits for ever.

    Its first bundle holds the learner and the replay. Each rollout actor has another.
    """

    def __init__(self, plan: Plan, found: ClusterResources) -> None:
        self.plan = plan
        actors, share = plan.config.actor_count, plan.cpu_share
        threads = min(plan.learner_threads, found.hardware.node_cores)
        memory, gpus = plan.agent.store().nbytes, int(found.hardware.gpu)
        learner_cpus = int(share * threads) or share * threads  # Ray takes no fractions above 1
        home = {"CPU": learner_cpus, "memory": memory, "GPU": gpus}
        pinned = found.node_id and [{"ray.io/node-id": found.node_id}] + [{}] * actors
        self.group: PlacementGroup = ray.util.placement_group(
            [{name: amount for name, amount in home.items() if amount}] + [{"CPU": share}] * actors,
            bundle_label_selector=pinned or None,
        )
        cpus = learner_cpus + share * actors
        self._needs = f"{cpus:g} CPUs, {gpus} GPUs and {memory / GIB:.2f} GiB"
        self.learner = in_bundle(self.group, 0, num_cpus=learner_cpus, num_gpus=gpus)
        self.replay = in_bundle(self.group, 0, num_cpus=0, memory=memory or None)
        self.evaluator = in_bundle(self.group, 0, num_cpus=0)

    def shortfall(self) -> str:
        free = ray.available_resources()
        return (
            f"the run needs {self._needs}; the cluster has {free.get('CPU', 0):g} CPUs, "
            f"{free.get('GPU', 0):g} GPUs and {free.get('memory', 0) / GIB:.2f} GiB free"
        )

    def release(self) -> None:
        """Remove the placement group, which ends every actor in it."""
        ray.util.remove_placement_group(self.group)


def in_bundle(group: PlacementGroup, bundle: int, **resources: float | None) -> dict[str, Any]:
    """Give the options that put a Ray actor in one bundle of a placement group."""
    return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle), **resources}


def reserve(request: Request, spec: EnvSpec, started: float, memory: int | None) -> Reservation:
    found = inspect_cluster(request.config, memory)
    reservation = Reservation(make_plan(request, spec, started, found.hardware, on_ray=True), found)
    if not reservation.group.wait(_RESERVATION_SECONDS):
        reservation.release()
        raise RefusedError(reservation.shortfall())
    return reservation


def queue(
    request: Request, spec: EnvSpec, started: float, waiting: Callable[[str], None]
) -> Reservation:
    """Wait for a reservation, holding nothing. The wait is not taken from the run's minutes."""
    spent = clock.now() - started
    while not (reservation := _wait_on_these_nodes(request, spec, started, waiting)):
        pass
    plan = reservation.plan
    reservation.plan = replace(plan, budget=plan.budget.after(spent))
    return reservation


def _wait_on_these_nodes(
    request: Request, spec: EnvSpec, started: float, waiting: Callable[[str], None]
) -> Reservation | None:
    """Wait for a reservation, or give None if the nodes change first, which outdates the plan."""
    nodes = usable_nodes()
    with ExitStack() as withdrawal:
        try:
            found = inspect_cluster(request.config, queueing=True)
            plan = make_plan(request, spec, started, found.hardware, on_ray=True)
        except ShortageError as shortage:
            withdrawal.callback(ray.util.remove_placement_group, _request_resources(request.config))
            while usable_nodes() == nodes:
                waiting(str(shortage))
                time.sleep(_POLL_SECONDS)
            return None
        reservation = Reservation(plan, found)
        withdrawal.callback(reservation.release)
        while not reservation.group.wait(_POLL_SECONDS):
            if usable_nodes() != nodes:
                return None
            waiting(reservation.shortfall())
        withdrawal.pop_all()
        return reservation


def _request_resources(config: Config) -> PlacementGroup:
    """Make a pending placement group, so that an autoscaler adds nodes."""
    home = {"CPU": 1.0} | ({"GPU": 1.0} if insists_on_gpu(config) else {})
    actors = min(config.actor_count, _MAX_REQUESTED_ACTORS)
    pending: PlacementGroup = ray.util.placement_group([home] + [{"CPU": 1.0}] * actors)
    return pending
