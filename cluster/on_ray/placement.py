"""Finds out what the cluster has, and reserves a run's share of it all at once."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ...core.config import Config
from ...core.errors import RefusedError
from ...replay.sizing import replay_bytes
from ..hardware import available_memory
from ..planning import GIB, Hardware, Plan

_RESERVATION_SECONDS = 20


@dataclass(frozen=True)
class Site:
    hardware: Hardware
    node_id: str
    """The node for the learner and the replay."""


def survey(config: Config, memory: int | None = None) -> Site:
    """`memory` is what the only node had before Ray started, if it was started for this run."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise RefusedError("the run needs a CPU, and the cluster has 0")
    use_gpu = config.learner.device != "cpu"
    home = max(
        nodes,
        key=lambda n: (use_gpu and "GPU" in n["Resources"], n["Resources"].get("memory", 0)),
    )
    gpu = use_gpu and "GPU" in home["Resources"]
    if config.learner.device == "cuda" and not gpu:
        raise RefusedError("learner.device=cuda needs 1 GPU, and the cluster has 0")
    if memory is None:
        there = NodeAffinitySchedulingStrategy(home["NodeID"], soft=False)
        task = ray.remote(available_memory).options(num_cpus=0, scheduling_strategy=there)
        memory = ray.get(task.remote())
    reservable = int(home["Resources"].get("memory", 0))
    cores = int(sum(node["Resources"]["CPU"] for node in nodes))
    node_cores = int(home["Resources"]["CPU"])
    hardware = Hardware(max(1, cores), max(1, node_cores), memory, gpu, reservable)
    return Site(hardware, home["NodeID"])


class Reservation:
    """One placement group, so that a run never holds half of what it needs and waits for ever.

    Each attribute is the options for one Ray actor.
    """

    def __init__(self, plan: Plan, site: Site) -> None:
        actors, share = plan.config.actor_count, plan.cpu_share
        threads = min(plan.learner_threads, site.hardware.node_cores)
        memory, gpus = replay_bytes(plan.config, plan.spec), int(site.hardware.gpu)
        learner_cpus = int(share * threads) or share * threads  # Ray takes no fractions above 1
        home = {"CPU": learner_cpus, "memory": memory, "GPU": gpus}
        self._group: PlacementGroup = ray.util.placement_group(
            [{name: amount for name, amount in home.items() if amount}] + [{"CPU": share}] * actors,
            bundle_label_selector=[{"ray.io/node-id": site.node_id}] + [{}] * actors,
        )
        if not self._group.wait(_RESERVATION_SECONDS):
            self.release()
            free = ray.available_resources()
            raise RefusedError(
                f"the run needs {learner_cpus + share * actors:g} CPUs, {gpus} GPUs and "
                f"{memory / GIB:.2f} GiB; the cluster has {free.get('CPU', 0):g} CPUs, "
                f"{free.get('GPU', 0):g} GPUs and {free.get('memory', 0) / GIB:.2f} GiB free"
            )
        self.learner = self._options(0, num_cpus=learner_cpus, num_gpus=gpus)
        self.replay = self._options(0, num_cpus=0, memory=memory or None)
        self.evaluator = self._options(0, num_cpus=0)
        self.rollouts = [self._options(1 + i, num_cpus=share) for i in range(actors)]

    def release(self) -> None:
        """Ends every actor in the group."""
        ray.util.remove_placement_group(self._group)

    def _options(self, bundle: int, **resources: float | None) -> dict[str, Any]:
        strategy = PlacementGroupSchedulingStrategy(self._group, bundle)
        return {"scheduling_strategy": strategy, **resources}
