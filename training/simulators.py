"""Fits the number of an environment's copies, and where they run, to what one copy costs."""

import math
from collections.abc import Callable
from typing import Any

from ..core.config.defaults import EnvCost
from ..core.config.settings import Config, OffPolicyConfig
from .requests import Request

_SLOW_SECONDS = 0.002  # for a quicker step, a pipe to another process would cost too large a share
_STEPS_PER_SECOND = 1_600  # about as many as one actor can choose actions for, a few at a time
_MIN_COPIES, _MAX_COPIES = 4, 64
_PROCESS_BYTES = 20 * 2**20  # a forked process shares most of its memory
_EPISODES = ("episodes", "final_episodes")
_CHUNK_SECONDS, _MAX_CHUNK_LENGTH = 0.5, 16


def copy_bytes(request: Request, config: Config) -> int:
    """Give the memory of one copy in a process of its own, as far as that has been measured."""
    traits = request.task and request.task.traits
    return (_PROCESS_BYTES + (traits.cost.nbytes if traits else 0)) * bool(config.env.processes)


def fit_copies(
    request: Request, cores: int, memory: int, actors_for: Callable[[Config], int] | None
) -> tuple[Config, list[str]]:
    """Give a new run's config, with a notice of anything that was chosen, and why.

    `actors_for` gives the number of Ray actors that a config would get. Without Ray it is None, and
    no measured time changes a setting, so that a seed repeats.
    """
    config = request.config
    if not request.task or not (traits := request.task.traits):
        return config, []
    cost, notices = traits.cost, []
    if traits.interferes:
        notices.append("Copies of the environment disturb each other, so each has its own process.")
    if cost.step_seconds < _SLOW_SECONDS or config.env.processes is False:
        return config, notices
    share = min(1, cost.cpu_seconds / cost.step_seconds)
    measured = f"A step takes {cost.step_seconds * 1000:,.0f} ms, {share:.0%} of it computing"
    if actors_for is None:
        hint = f"{measured}. For its copies to step at the same time, give env.processes=true."
        return config, notices if config.env.processes else [hint]

    def fit(section: str, **settings: Any) -> Config:
        free = {k: value for k, value in settings.items() if f"{section}.{k}" not in request.chosen}
        return config.changed(section, **free)

    config = config.changed("env", processes=True)
    # Training and evaluation may each have a quarter of the memory for their copies.
    affordable = max(1, memory // 4 // copy_bytes(request, config))
    useful = _useful_copies(cost, cores)
    if isinstance(config, OffPolicyConfig):
        config = fit("actors", envs=min(useful, affordable))
        length = min(math.ceil(_CHUNK_SECONDS / cost.step_seconds), _MAX_CHUNK_LENGTH)
        on_each = math.ceil(config.actors.envs / (config.actors.count or actors_for(config)))
        config = fit("actors", chunk_steps=length * on_each)
    else:  # the number of environments is this agent's batch size, so only memory lowers it
        config = fit("actors", envs=min(config.actors.envs, affordable))
    config = fit("eval", envs=min(config.eval.envs, useful, affordable))
    # A count of episodes that was fitted to short ones would take minutes once they are long.
    episodes = {key: max(getattr(config.eval, key), config.eval.envs) for key in _EPISODES}
    config = fit("eval", least_steps=0, **episodes)
    chosen = f"so each of {config.actors.envs:,} copies steps in a process of its own"
    return config, [*notices, f"{measured}, {chosen}."]


def _useful_copies(cost: EnvCost, cores: int) -> int:
    """Give enough copies to keep an actor busy, or twice enough to keep the cores busy."""
    rate = min(_STEPS_PER_SECOND, 2 * cores / max(cost.cpu_seconds, 1e-6))
    return min(max(round(rate * cost.step_seconds), _MIN_COPIES), _MAX_COPIES)
