"""Finds out what the cluster has, and reserves a run's share of it all at once."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ...core.config import Config
from ...core.errors import ShortageError
from ...replay.sizing import replay_bytes
from ..hardware import available_memory
from ..planning import GIB, Hardware, Plan

_PROCESSES_BYTES = 2 * GIB  # of a run, on the learner's node


@dataclass(frozen=True)
class Site:
    hardware: Hardware
    node_id: str | None
    """The node for the learner and the replay. None is any that has room."""


def usable_nodes() -> dict[str, dict[str, float]]:
    """The resources of each node that can take work, by its id."""
    leaving = leaving_nodes()
    return {
        node["NodeID"]: node["Resources"]
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] not in leaving
    }


def leaving_nodes() -> set[str]:
    """Ray drains a node that gets SIGTERM, or that a cloud is about to take back."""
    return set(ray._private.state.state.get_draining_nodes())


def insists_on_gpu(config: Config) -> bool:
    device = config.learner.device
    return device == "cuda" or (device == "auto" and os.environ.get("ROLLICK_REQUIRE_GPU") == "1")


def survey(config: Config, memory: int | None = None, queueing: bool = False) -> Site:
    """`memory` is what the only node had before Ray started, if it was started for this run.

    A run that queues is fitted to what a node will have when its turn comes, not to what is free.
    """
    if not (nodes := usable_nodes()):
        raise ShortageError("the run needs a CPU, and the cluster has 0")
    use_gpu = config.learner.device != "cpu"
    node_id = max(nodes, key=lambda n: (use_gpu and "GPU" in nodes[n], nodes[n].get("memory", 0)))
    home = nodes.pop(node_id)
    gpu, reservable = use_gpu and "GPU" in home, int(home.get("memory", 0))
    if insists_on_gpu(config) and not gpu:
        raise ShortageError("the learner needs 1 GPU, and the cluster has 0")
    if queueing:  # a small node keeps some room for a replay, though its processes may crowd it
        memory, reservable = sys.maxsize, max(reservable - _PROCESSES_BYTES, reservable // 4)
    elif memory is None:
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        task = ray.remote(available_memory).options(num_cpus=0, scheduling_strategy=there)
        memory = ray.get(task.remote())
    node_cores, others = max(1, int(home["CPU"])), tuple(int(n["CPU"]) for n in nodes.values())
    hardware = Hardware(node_cores + sum(others), node_cores, memory, gpu, reservable, others)
    return Site(hardware, None if queueing else node_id)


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
