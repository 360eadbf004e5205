"""Finds the agent that `algo` names, and works out its config."""

import math
from typing import Any

from ..core.config.defaults import Task
from ..core.config.loading import build_config, declared_settings, declares, suggest
from ..core.config.settings import Config, Settings
from ..core.errors import RefusedError
from ..core.specs import MAX_COMBINATIONS, EnvSpec
from ..core.user_code import file_of, load
from ..envs.probe import refusing
from .actor_critic import ActorCritic
from .base import Agent, Algorithm
from .dqn import DQN, Apex, DuelingDQN
from .ppo import PPO
from .q_learning import QLearning
from .r2d2 import R2D2
from .reinforce import Reinforce
from .sac import SAC

AGENTS: dict[str, type[Agent[Any]]] = {
    "apex": Apex,
    "dqn": DQN,
    "dueling-dqn": DuelingDQN,
    "q-learning": QLearning,
    "reinforce": Reinforce,
    "actor-critic": ActorCritic,
    "ppo": PPO,
    "sac": SAC,
    "r2d2": R2D2,
}
USUAL_AGENTS = ("apex", "ppo", "sac")
"""A run that names no agent gets one of these. Where steps are cheap, the earlier is quicker."""


def algo_name(algo: object = None) -> str:
    """Give the name as a run records it: a built-in one in lower case, and `apex` for None."""
    name = "apex" if algo is None else str(algo)
    return name if ":" in name or file_of(name) else name.lower()


def find_agent(algo: object) -> type[Agent[Any]]:
    if (name := algo_name(algo)) in AGENTS:
        return AGENTS[name]
    if name.startswith("rllib-"):
        raise RefusedError(
            f"{name} is a baseline: only `rollick compare` trains it, or opens its runs"
        )
    if ":" not in name and not file_of(name):
        hint = suggest(name, AGENTS) or f"; choose {', '.join(AGENTS)}, or file.py:Name"
        raise RefusedError(f"algo={name!r} is unknown{hint}")
    with refusing(f"the agent {name!r}"):
        found = load(name)
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise RefusedError(f"{name} is no subclass of rollick.agents.Agent")
    if missing := sorted(found.__abstractmethods__):
        raise RefusedError(f"{name} does not define {', '.join(missing)}")
    return found


def agents_for(spec: EnvSpec) -> list[str]:
    return [name for name in USUAL_AGENTS if AGENTS[name].takes(spec)]


def describe_actions(spec: EnvSpec) -> str:
    if spec.continuous:
        return "partly discrete and partly continuous" if spec.choices else "continuous"
    if (count := math.prod(spec.choices)) > MAX_COMBINATIONS and not spec.is_numbered:
        return f"of {count:,} combinations, which is above {MAX_COMBINATIONS:,}"
    return "discrete" if spec.is_numbered else "factored (env.factored_actions)"


def make_agent(config: Config, spec: EnvSpec) -> Agent[Any]:
    return find_agent(config.algo)(config, spec)


def configure(algorithm: type[Algorithm[Any]], task: Task) -> Config:
    """The user's settings go over the algorithm's defaults, and those over the environment's."""
    config_class = algorithm.config_class

    def declared(settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if declares(config_class, key)}

    usual = declared(task.environment_defaults()) | algorithm.defaults(task)
    if task.chosen.get("eval.metric"):  # the environment's threshold is for its returns
        usual["eval.solved_score"] = None
    if task.chosen.get("init"):
        usual |= declared(algorithm.warm_start_defaults(task))
    named = {"env.id": task.env_id, "algo": algo_name(task.chosen.get("algo"))}
    settings = usual | declared(task.for_simulator) | task.chosen | named
    return build_config(config_class, _declared(config_class, settings))


def restore_config(settings: Settings) -> Config:
    """Give the config that a run's settings describe."""
    return configure(find_agent(settings.get("algo")), Task(str(settings.get("env.id")), settings))


def _declared(config_class: type[Config], settings: Settings) -> Settings:
    """Refuse the settings that an algorithm does not read, and drop any empty section."""
    own = declared_settings(config_class)
    known = {key for agent in AGENTS.values() for key in declared_settings(agent.config_class)}
    sections = {key.rpartition(".")[0] for key in (*known, *own)}
    sections |= {"env.kwargs", "eval.env.kwargs"}
    settings = {k: value for k, value in settings.items() if value is not None or k not in sections}
    unread = [key for key in settings if not declares(config_class, key)]
    for key in unread:
        if key not in known:
            raise RefusedError(f"unknown setting {key!r}{suggest(key, [*own, *sorted(known)])}")
    if unread:
        raise RefusedError(f"{settings['algo']} does not use {', '.join(unread)}")
    return settings
