"""Finds out what the cluster has, and reserves a run's share of it all at once."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ...core.config import Config
from ...core.errors import RefusedError, ShortageError
from ...replay.sizing import replay_bytes
from ..hardware import available_memory
from ..planning import GIB, Hardware, Plan, insists_on_gpu
from .internals import draining_nodes

_PROCESSES_BYTES = 2 * GIB  # of a run, on the learner's node

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    hardware: Hardware
    node_id: str | None
    """The node for the learner and the replay. None is any that has room."""


def usable_nodes() -> dict[str, dict[str, float]]:
    """The resources of each node that can take work, by its id."""
    leaving = draining_nodes()
    return {
        node["NodeID"]: node["Resources"]
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] not in leaving
    }


def survey(config: Config, memory: int | None = None, queueing: bool = False) -> Site:
    """`memory` is what the only node had before Ray started, if it was started for this run.

    A run that queues is fitted to what a node will have when its turn comes, not to what is free.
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
    return Site(hardware, None if queueing and not (gpu and fault) else node_id)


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
    from ...learner.device import gpu_fault  # torch, which a driver otherwise does without

    return gpu_fault()


def _run_on(node_id: str, function: Callable[[], T]) -> T:
    """The worker ends after the call, and so keeps none of a GPU's memory."""
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(max_calls=1)(function).options(num_cpus=0, scheduling_strategy=there)
    answer: T = ray.get(task.remote())
    return answer


class Reservation:
    """One placement group, so that a run never holds half of what it needs and waits for ever.

    Its first bundle is the home of the learner and the replay. Each rollout actor has another.
    """

    def __init__(self, plan: Plan, site: Site) -> None:
        self.plan = plan
        actors, share = plan.config.actor_count, plan.cpu_share
        threads = min(plan.learner_threads, site.hardware.node_cores)
        memory, gpus = replay_bytes(plan.config, plan.spec), int(site.hardware.gpu)
        learner_cpus = int(share * threads) or share * threads  # Ray takes no fractions above 1
        home = {"CPU": learner_cpus, "memory": memory, "GPU": gpus}
        pinned = site.node_id and [{"ray.io/node-id": site.node_id}] + [{}] * actors
        self.group: PlacementGroup = ray.util.placement_group(
            [{name: amount for name, amount in home.items() if amount}] + [{"CPU": share}] * actors,
            bundle_label_selector=pinned or None,
        )
        self._needs = (
            f"{learner_cpus + share * actors:g} CPUs, {gpus} GPUs and {memory / GIB:.2f} GiB"
        )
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
        """Ends every actor in the group."""
        ray.util.remove_placement_group(self.group)


def in_bundle(group: PlacementGroup, bundle: int, **resources: float | None) -> dict[str, Any]:
    """The options for a Ray actor there."""
    return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle), **resources}
