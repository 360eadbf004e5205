"""Fits a request to the hardware, or refuses it."""

import math
import os
import sys
from dataclasses import dataclass

from ..core.budget import Budget
from ..core.config import Config
from ..core.errors import RefusedError, ShortageError
from ..core.lending import pack_lent
from ..core.loading import Request, restore_config, settings_of
from ..core.presets import gpu_settings, is_atari
from ..core.types import EnvSpec
from ..replay.sizing import largest_capacity, replay_bytes
from .memory import working_memory

GIB = 2**30
_PROCESS_BYTES = GIB // 2  # what a process with torch holds, beside the replay
_RAY_BYTES = GIB
_ORDINARY_BYTES = GIB  # the working memory that the processes' own allowances cover
_MOST_THREADS = 16  # more do not speed up batches of this size
_MOST_WORKERS_PER_CORE = 5
_THREADED_ACTORS = 4  # enough that some emulate while others wait for their actions
_FEWEST_ENVS_PER_ACTOR = 8  # below this, inference is mostly overhead


@dataclass(frozen=True)
class Hardware:
    cores: int
    """In the whole cluster."""
    node_cores: int
    """On the node that holds the learner and the replay."""
    memory: int
    """Bytes available on that node."""
    gpu: bool = False
    reservable_memory: int = sys.maxsize
    """Bytes that Ray lets its actors reserve on that node."""
    other_nodes: tuple[int, ...] = ()
    """The cores of each of the others."""
    gpu_fault: str | None = None
    """Why torch cannot use a GPU that is there."""


@dataclass(frozen=True)
class Plan:
    """All that is needed to build any part of a run."""

    config: Config
    spec: EnvSpec
    budget: Budget
    learner_threads: int
    cpu_share: float
    """The part of a CPU that each actor and each learner thread reserves."""
    notices: tuple[str, ...]
    chosen: frozenset[str]
    """As in the request."""
    lent: bytes
    """The caller's code that another process could not import."""
    threaded: bool = False
    """Whether, in one process, the parts work at once and not in turns."""
    gpu: bool = False
    """Whether the learner has one."""
    env_code: str | None = None
    """As in the request."""


def insists_on_gpu(config: Config) -> bool:
    device = config.learner.device
    return device == "cuda" or (device == "auto" and os.environ.get("ROLLICK_REQUIRE_GPU") == "1")


def make_plan(
    request: Request, spec: EnvSpec, started: float, hardware: Hardware, on_ray: bool
) -> Plan:
    config, notices = _scaled(request, hardware), []
    if hardware.gpu_fault:
        notices.append(f"Training on the CPU: there is a GPU, but {hardware.gpu_fault}.")
    emulates = is_atari(config.env.id) and config.family.uses_replay
    threaded = hardware.gpu and emulates and not on_ray and config.learner.threads != 1
    fitted = _actors_for(config, hardware) if on_ray else _THREADED_ACTORS if threaded else 1
    actors = config.actors.count or fitted
    most = hardware.cores * _MOST_WORKERS_PER_CORE - hardware.node_cores
    if on_ray and actors > most and "actors.count" not in request.chosen:
        notices.append(f"{actors} actors do not fit on {hardware.cores} CPUs.")
        actors = _actors_for(config, hardware)
    config = config.changed("actors", count=actors)
    # The actor processes on the learner's node. They mostly wait for it, so three share a core.
    neighbours = round(actors * hardware.node_cores / hardware.cores) if on_ray else 0
    useful = 1 if not spec.has_pictures else 2 if hardware.gpu else _MOST_THREADS
    threads = config.learner.threads or max(1, min(hardware.node_cores - neighbours // 3, useful))
    cpu_share = _cpu_share(actors, threads, hardware) if on_ray else 1.0

    overhead = _RAY_BYTES + (neighbours + 2) * _PROCESS_BYTES if on_ray else _PROCESS_BYTES
    room = min(hardware.memory - overhead, hardware.reservable_memory)
    room -= _working_bytes(config, spec, room)
    config, lowered = _fit_replay(config, spec, room, request.chosen)
    notices += lowered
    if config.family.uses_replay and (config.steps or math.inf) <= config.replay.warmup_steps:
        notices.append(
            f"Nothing will be learnt: the {config.steps:,} steps all fall within "
            f"replay.warmup_steps ({config.replay.warmup_steps:,})."
        )
    budget = request.budget or Budget(config.steps, config.minutes, started)
    lent = pack_lent() if on_ray else b""
    return Plan(
        *(config, spec, budget, threads, cpu_share, tuple(notices), request.chosen, lent),
        threaded=threaded,
        gpu=hardware.gpu,
        env_code=request.env_code,
    )


def _scaled(request: Request, hardware: Hardware) -> Config:
    """A run that is carried on keeps its sizes, and so does one that is held to one thread."""
    config = request.config
    if not (hardware.gpu and request.is_new) or config.learner.threads == 1:
        return config
    larger = gpu_settings(config.env.id, config.algo, hardware.cores)
    kept = request.chosen | (set() if config.network.convolutions else {"network.convolutions"})
    unchosen = {key: value for key, value in larger.items() if key not in kept}
    return restore_config(settings_of(config) | unchosen) if unchosen else config


def _cpu_share(actors: int, threads: int, hardware: Hardware) -> float:
    workers = actors + min(threads, hardware.node_cores)
    if workers > hardware.cores * _MOST_WORKERS_PER_CORE:
        raise ShortageError(
            f"{actors} actors and the learner need {workers / _MOST_WORKERS_PER_CORE:g} CPUs, "
            f"and {hardware.cores} are available"
        )
    nodes = (hardware.node_cores, *(hardware.other_nodes or [hardware.cores - hardware.node_cores]))
    # In hundredths of a CPU. What is left over on one node cannot be added to another's.
    return next(s for s in range(100, 0, -1) if sum(100 * c // s for c in nodes) >= workers) / 100


def _actors_for(config: Config, hardware: Hardware) -> int:
    """A GPU can keep up with every spare core. A CPU learner needs three for each actor."""
    wanted = hardware.cores - 2 if hardware.gpu else hardware.cores // 4
    return max(1, min(wanted, config.actors.envs // _FEWEST_ENVS_PER_ACTOR))


def _working_bytes(config: Config, spec: EnvSpec, available: int) -> int:
    """Give what the run needs beyond its replay and its processes, or refuse it as too much."""
    needs = working_memory(config, spec)
    needed = max(0, sum(needs.values()) - _ORDINARY_BYTES)
    if needed > max(0, available):
        raise RefusedError(
            f"the run needs about {needed / GIB:,.1f} GiB, most of it for "
            f"{max(needs, key=needs.__getitem__)}, and {max(0, available) / GIB:.1f} GiB is "
            f"available"
        )
    return needed


def _fit_replay(
    config: Config, spec: EnvSpec, available: int, chosen: frozenset[str]
) -> tuple[Config, list[str]]:
    needed = replay_bytes(config, spec)
    if needed <= max(0, available):
        return config, []
    capacity = largest_capacity(config, spec, available)
    shortfall = (
        f"replay.capacity={config.replay.capacity:,} needs {needed / GIB:.2f} GiB, and "
        f"{max(0, available) / GIB:.2f} GiB is available beside the run's processes"
    )
    smallest = max(config.replay.warmup_steps, config.learner.batch_size)
    if "replay.capacity" in chosen or capacity < smallest:
        raise RefusedError(f"{shortfall}; {capacity:,} transitions would fit")
    return config.changed("replay", capacity=capacity), [f"{shortfall}: lowered to {capacity:,}."]
