"""Fits a new run to what one copy of its environment costs."""

import math

from ..core.config.defaults import EnvCost
from ..core.config.settings import OffPolicyConfig, Settings
from .requests import Request

_STEPS_PER_SECOND = 2_000  # about as many as one actor can choose actions for, a few at a time
_MIN_COPIES, _MAX_COPIES = 4, 64
_MAX_ACTOR_CORES = 8
_PROCESS_BYTES = 20 * 2**20  # a forked process shares most of its memory
_STARTING_SECONDS = 15  # the cores may spend this long on building one part's copies
_CHUNK_SECONDS, _MAX_CHUNK_LENGTH = 0.5, 64
_CHUNKS_PER_SECOND = 40  # each copy sends its own, and each costs the actor and the replay a call
_STALL_FACTOR = 5  # a call that takes this many times as long as any in the probe has hung
_WARMUP_SECONDS, _MIN_WARMUP_STEPS = 15, 256
_MAX_SAMPLE_FACTOR = 4
# At its usual ratio, the learner keeps up with this many steps a second on half a core.
_LEARNT_VECTORS, _LEARNT_IMAGES = 4_000, 200


def copy_bytes(request: Request) -> int:
    """Give the memory of one copy, if it has a process of its own."""
    return _PROCESS_BYTES + request.cost.nbytes if request.config.env.processes else 0


def fit_to_simulator(
    request: Request, node_cores: int, cores: int, memory: int, by_the_clock: bool
) -> tuple[Request, list[str]]:
    """Give the fitted request, with a notice of anything that was chosen, and why.

    Unless it may go `by_the_clock`, no measured time changes what is learnt, so a seed repeats.
    """
    config, cost = request.config, request.cost
    if not request.task or not (traits := request.task.traits):
        return request, []
    notices, longest = [], max(cost.build_seconds, cost.reset_seconds + cost.step_seconds)
    settings: Settings = {}
    if (stall_seconds := round(_STALL_FACTOR * longest)) > config.recovery.stall_seconds:
        settings["recovery.stall_seconds"] = stall_seconds
    if traits.interferes:
        notices.append("Copies of the environment disturb each other, so each has its own process.")
    if not cost.is_slow or config.env.processes is False or config.env.vectorized:
        return request.refitted(for_simulator=settings), notices
    if not by_the_clock:
        hint = "For its copies to step at the same time, give env.processes=true or only --minutes."
        notices = notices if config.env.processes else [f"{_described(cost)}. {hint}"]
        return request.refitted(for_simulator=settings), notices

    settings |= _copies(request, node_cores, cores, memory)
    request = request.refitted(for_simulator=settings)
    if not isinstance(config := request.config, OffPolicyConfig):
        chosen = f"{config.actors.envs:,} copies step in a process each"
        return request, [*notices, f"{_described(cost)}, so {chosen}."]

    step_seconds = cost.mean_step_seconds
    growth = 1 if request.given.get("actors.envs") else max(1, cores // config.actors.cpus)
    rate = min(growth * config.actors.envs / step_seconds, cores / max(cost.cpu_seconds, 1e-6))
    learnt = _LEARNT_IMAGES if traits.spec.has_images else _LEARNT_VECTORS
    factor = min(max(1, int(learnt / rate)), _MAX_SAMPLE_FACTOR)
    chunk_seconds = max(_CHUNK_SECONDS, config.actors.envs_per_actor / _CHUNKS_PER_SECOND)
    length = min(math.ceil(chunk_seconds / step_seconds), _MAX_CHUNK_LENGTH)
    warmup = max(_MIN_WARMUP_STEPS, round(_WARMUP_SECONDS * rate))
    settings |= {
        "actors.chunk_steps": length * config.actors.envs_per_actor,
        "replay.warmup_steps": min(config.replay.warmup_steps, warmup),
        "replay.samples_per_step": factor * config.replay.samples_per_step,
    }
    request = request.refitted(for_simulator=settings)
    config = request.config
    assert isinstance(config, OffPolicyConfig)
    chosen = (
        f"{config.actors.envs:,} copies step in a process each, and after "
        f"{config.replay.warmup_steps:,} steps each is learnt from "
        f"{config.replay.samples_per_step:g} times"
    )
    return request, [*notices, f"{_described(cost)}, so {chosen}."]


def _copies(request: Request, node_cores: int, cores: int, memory: int) -> Settings:
    """Give enough copies to keep each actor busy, or twice enough to keep its cores busy."""
    config, cost = request.config, request.cost
    step_seconds, cpu_seconds = cost.mean_step_seconds, max(cost.cpu_seconds, 1e-6)
    actor_cores = min(node_cores, _MAX_ACTOR_CORES)
    rate = min(_STEPS_PER_SECOND, 2 * actor_cores / cpu_seconds)
    useful = min(max(round(rate * step_seconds), _MIN_COPIES), _MAX_COPIES)
    cpus = min(1 + math.ceil(rate * cpu_seconds), actor_cores)
    # Training and evaluation may each have a quarter of the memory for their copies.
    in_memory = max(1, memory // 4 // (_PROCESS_BYTES + cost.nbytes))
    in_time = int(_STARTING_SECONDS * actor_cores / max(cost.build_cpu_seconds, 1e-6))
    affordable = min(in_memory, max(in_time, _MIN_COPIES))
    computes = cpu_seconds > step_seconds / 10

    envs = min(config.actors.envs, in_memory)  # without a replay, their number is the batch size
    if isinstance(config, OffPolicyConfig):
        envs = min(useful, affordable) * min(config.actor_count, max(1, cores // cpus))
    # Copies that only wait can confirm a score in one round. They are made when they are needed.
    eval_envs = min(useful if computes else config.eval.confirm_episodes, affordable)
    if request.given.get("actors.envs"):
        eval_envs = min(eval_envs, config.eval.envs)
    return {
        "env.processes": True,
        "actors.envs": envs,
        "actors.cpus": cpus,
        "eval.envs": eval_envs,
        # A count of episodes that was fitted to short ones would take minutes once they are long.
        "eval.least_steps": 0,
        # Waiting costs training nothing, so a failed confirmation need not delay the next.
        "eval.share": 0.1 if computes else 10.0,
    }


def _described(cost: EnvCost) -> str:
    share = min(1, cost.cpu_seconds / cost.step_seconds)
    step = f"A step takes {cost.step_seconds * 1000:,.0f} ms, {share:.0%} of it computing"
    is_notable = cost.mean_step_seconds > 1.1 * cost.step_seconds
    return step + f", and a reset {cost.reset_seconds:,.1f} s" * is_notable
