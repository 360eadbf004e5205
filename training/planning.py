"""Fits a request to the hardware, or refuses it."""

import bisect
import math
import os
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..agents.base import Agent
from ..agents.registry import find_agent, make_agent
from ..core.budget import Budget
from ..core.config.defaults import is_atari
from ..core.config.settings import Config, OffPolicyConfig
from ..core.errors import RefusedError, ShortageError
from ..core.specs import EnvSpec
from ..core.types import EnvCall
from ..core.user_code import pack_user_code, unpack_user_code
from ..learner.device import gpu_fault, learner_device
from .hardware import available_memory, usable_cores
from .requests import Request
from .simulators import copy_bytes, fit_to_simulator

GIB = 2**30
_PROCESS_BYTES = GIB // 2  # what a process with torch holds, beside the replay
_RAY_BYTES = GIB
_ORDINARY_BYTES = GIB  # the working memory that the processes' own allowances cover
_GAME_BYTES = 2**20  # of one Atari emulator
_MAX_THREADS = 16  # more do not speed up batches of this size
_MAX_WORKERS_PER_CORE = 5
_MAX_WAITING_WORKERS_PER_CORE = 20  # of actors whose simulator mostly waits
_THREADED_ACTORS = 4  # enough that some emulate while others wait for their actions
_MIN_ENVS_PER_ACTOR = 8  # below this, inference is mostly overhead


@dataclass(frozen=True)
class Hardware:
    """Describes what a run may use."""

    cores: int
    """The cores of the whole cluster."""
    node_cores: int
    """The cores of the node that holds the learner and the replay."""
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
    """Holds all that is needed to build any part of a run, in any process."""

    config: Config
    spec: EnvSpec
    budget: Budget
    learner_threads: int
    cpu_share: float
    """The part of a CPU that each actor and each learner thread reserves."""
    gpu: bool
    """Whether the learner has one."""
    threaded: bool
    """Whether, in one process, the parts work at once and not in turns."""
    notices: tuple[str, ...]
    actor_bytes: int
    """The memory of one rollout actor, with any processes of its copies."""
    user_code: bytes
    """The caller's code, for a process that could not import it."""
    env_calls: list[EnvCall] = field(default_factory=list)
    """Callbacks add to these calls, which every training environment gets."""

    @property
    def agent(self) -> Agent[Any]:
        return make_agent(self.config, self.spec)

    def __getstate__(self) -> dict[str, Any]:
        """The config travels as plain data, since its class may be in the user's code."""
        return vars(self) | {"config": self.config.model_dump()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["user_code"]:
            unpack_user_code(state["user_code"])
        config_class = find_agent(state["config"]["algo"]).config_class
        vars(self).update(state, config=config_class.model_validate(state["config"]))


def make_plan(
    request: Request, spec: EnvSpec, started: float, hardware: Hardware, on_ray: bool
) -> Plan:
    has_one_thread, notices = request.config.learner.threads == 1, [*request.notices]
    if hardware.gpu and not has_one_thread:
        request = request.refitted(gpu_cores=hardware.cores)
    if hardware.gpu_fault:
        notices.append(f"Training on the CPU: there is a GPU, but {hardware.gpu_fault}.")
    memory = min(hardware.memory, hardware.reservable_memory)
    by_the_clock = request.goes_by_the_clock(local=not on_ray)
    cores = (hardware.node_cores, hardware.cores)
    request, chosen_copies = fit_to_simulator(request, *cores, memory, by_the_clock)
    config, notices = request.config, notices + chosen_copies
    agent, replays = make_agent(config, spec), isinstance(config, OffPolicyConfig)
    emulates = hardware.gpu and is_atari(config.env.id) and replays
    simulates = bool(config.env.processes) and by_the_clock
    threaded = (emulates or simulates) and not on_ray and not has_one_thread
    fitted = _THREADED_ACTORS if threaded and emulates else 1
    if on_ray and not (simulates and config.actors.elastic):  # that run grows a node at a time
        fitted = _actors_for(config, hardware, agent.cores_per_actor)
    actors = config.actors.count or fitted
    waits = request.cost.is_slow and request.cost.cpu_seconds < request.cost.step_seconds / 2
    per_core = _MAX_WAITING_WORKERS_PER_CORE if waits else _MAX_WORKERS_PER_CORE
    most = hardware.cores * per_core - hardware.node_cores
    if on_ray and actors > most and "actors.count" not in request.chosen:
        notices.append(f"{actors} actors do not fit on {hardware.cores} CPUs.")
        actors = fitted
    config = config.changed("actors", count=actors)
    # The actor processes on the learner's node. They mostly wait for it, so three share a core.
    neighbours = round(actors * hardware.node_cores / hardware.cores) if on_ray else 0
    useful = agent.learner_threads or (2 if hardware.gpu else _MAX_THREADS)
    threads = config.learner.threads or max(1, min(hardware.node_cores - neighbours // 3, useful))
    share = _cpu_share(actors, threads, hardware, per_core) if on_ray else 1.0
    if simulates and config.actors.elastic:  # an idle learner should not keep a node to itself
        share = min(share, 0.5)

    overhead = _RAY_BYTES + (neighbours + 2) * _PROCESS_BYTES if on_ray else _PROCESS_BYTES
    room = min(hardware.memory - overhead, hardware.reservable_memory)
    room = max(0, room - _working_bytes(config, spec, copy_bytes(request), max(0, room)))
    if isinstance(config, OffPolicyConfig):
        config = _fit_replay(config, spec, room, "replay.capacity" in request.chosen, notices)
    budget = request.budget or Budget(config.steps, config.minutes, started)
    code = pack_user_code() if on_ray else b""
    actor_bytes = _PROCESS_BYTES + config.actors.envs_per_actor * copy_bytes(request)
    placing = threads, share, hardware.gpu, threaded
    return Plan(config, spec, budget, *placing, (*notices,), actor_bytes, code)


def insists_on_gpu(config: Config) -> bool:
    device = config.learner.device
    return device == "cuda" or (device == "auto" and os.environ.get("ROLLICK_REQUIRE_GPU") == "1")


def _cpu_share(actors: int, threads: int, hardware: Hardware, per_core: int) -> float:
    workers = actors + min(threads, hardware.node_cores)
    if workers > hardware.cores * per_core:
        raise ShortageError(
            f"{actors} actors and the learner need {workers / per_core:g} CPUs, "
            f"and {hardware.cores} are available"
        )
    nodes = (hardware.node_cores, *(hardware.other_nodes or [hardware.cores - hardware.node_cores]))
    # In hundredths of a CPU. What is left over on one node cannot be added to another's.
    return next(s for s in range(100, 0, -1) if sum(100 * c // s for c in nodes) >= workers) / 100


def _actors_for(config: Config, hardware: Hardware, cores_per_actor: int) -> int:
    """A GPU can keep up with every spare core."""
    wanted = hardware.cores - 2 if hardware.gpu else hardware.cores // cores_per_actor
    return max(1, min(wanted, config.actors.envs // _MIN_ENVS_PER_ACTOR))


def _working_bytes(config: Config, spec: EnvSpec, process_bytes: int, available: int) -> int:
    """Estimate what the run needs beyond its store and its processes, or refuse it as too much."""
    envs, length = config.env_count, config.actors.chunk_length or 1
    rows, held_steps = envs * length, 2 * length
    if isinstance(config, OffPolicyConfig):
        rows = config.learner.batch_size * config.batches_per_fetch
        held_steps += 2 * config.n_step
    each_env = held_steps * spec.frame_bytes * spec.stack + _GAME_BYTES * is_atari(config.env.id)
    needs = make_agent(config, spec).memory(rows)
    needs[f"{envs:,} environments (actors.envs, actors.chunk_steps)"] = envs * each_env
    copies = config.actors.envs_per_actor + config.eval.envs  # as on a node with one actor
    needs[f"{copies:,} processes (actors.envs, eval.envs)"] = copies * process_bytes
    if (needed := max(0, sum(needs.values()) - _ORDINARY_BYTES)) > available:
        raise RefusedError(
            f"the run needs about {needed / GIB:,.1f} GiB, most of it for "
            f"{max(needs, key=needs.__getitem__)}, and {available / GIB:.1f} GiB is available"
        )
    return needed


def _fit_replay(
    config: OffPolicyConfig, spec: EnvSpec, available: int, is_chosen: bool, notices: list[str]
) -> OffPolicyConfig:
    """Lower a default capacity until it fits, or refuse one that the user chose."""

    def nbytes(capacity: int) -> int:
        return make_agent(config.changed("replay", capacity=capacity), spec).store().nbytes

    wanted, warmup = config.replay.capacity, config.replay.warmup_steps
    if (config.steps or math.inf) <= warmup:
        notices.append(
            f"Nothing will be learnt: the {config.steps:,} steps all fall within "
            f"replay.warmup_steps ({warmup:,})."
        )
    if nbytes(wanted) <= available:
        return config
    capacity = bisect.bisect_right(range(1, wanted + 1), available, key=nbytes)
    shortfall = (
        f"replay.capacity={wanted:,} needs {nbytes(wanted) / GIB:.2f} GiB, and "
        f"{available / GIB:.2f} GiB is available beside the run's processes"
    )
    if is_chosen or capacity < max(warmup, config.learner.batch_size):
        raise RefusedError(f"{shortfall}; {capacity:,} transitions would fit")
    notices.append(f"{shortfall}: lowered to {capacity:,}.")
    return config.changed("replay", capacity=capacity)


def local_plan(request: Request, spec: EnvSpec, started: float) -> Plan:
    """Fit a request to this process, which needs no Ray."""
    learner_device(insists_on_gpu(request.config))  # may refuse
    hardware = Hardware(usable_cores(), usable_cores(), available_memory())
    if request.config.learner.device != "cpu" and torch.cuda.device_count():
        hardware = replace(hardware, gpu=gpu_fault() is None, gpu_fault=gpu_fault())
    return make_plan(request, spec, started, hardware, on_ray=False)
