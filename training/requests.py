"""Turns what a user asked for into a request for a run, fitted to its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..agents.base import Algorithm
from ..agents.registry import USUAL_AGENTS, agents_for, configure, describe_actions, find_agent
from ..core.budget import Budget
from ..core.config.defaults import FULL_SIZE, EnvCost, EnvTraits, Task, is_atari
from ..core.config.loading import read_target
from ..core.config.references import with_files_moved
from ..core.config.settings import Config, OffPolicyConfig, Settings
from ..core.errors import RefusedError
from ..core.specs import MASK, EnvSpec
from ..envs.atari import canonical_id
from ..envs.construction import env_code
from ..envs.probe import probe, probe_episode_steps, probe_traits
from .tracking import check_trackers
from .warm_start import check_init, inherited_settings


@dataclass(frozen=True)
class Request:
    """Holds a run's config, and what it was made from."""

    name: str
    config: Config
    chosen: frozenset[str]
    """The settings that the user gave, which are never adjusted to fit the machine."""
    algorithm: type[Algorithm[Any]]
    task: Task | None = None
    """What a new run's defaults follow from. A resumed run has none, and keeps its settings."""
    budget: Budget | None = None
    """A resumed run's budget. A new run's follows from its config."""
    env_code: str | None = None
    """A digest of the user's own code for the environment, once that has been tried."""
    notices: tuple[str, ...] = ()
    cost: EnvCost = field(default_factory=EnvCost)

    @property
    def given(self) -> Settings:
        return self.task.chosen if self.task else {}

    def goes_by_the_clock(self, local: bool) -> bool:
        """Say whether a measured time may change a setting. Otherwise a seed must repeat."""
        return not local or self.config.steps is None

    def refitted(self, **facts: Any) -> Self:
        """Work out a new run's defaults again, with more known of its `Task`."""
        if self.task is None:
            return self
        task = replace(self.task, **facts)
        config = configure(self.algorithm, task)
        if not (traits := task.traits):
            return replace(self, config=config, task=task)
        # What is not found stays unset, so that a mask that comes late is noticed.
        found = {
            "action_masks": MASK in traits.spec.fields,
            "processes": traits.interferes or task.for_simulator.get("env.processes"),
            "vectorized": traits.vector_size and not config.env.processes,
        }
        unset = [key for key, x in found.items() if x and getattr(config.env, key) is None]
        config = config.changed("env", **dict.fromkeys(unset, True))
        if config.actors.elastic is None:
            is_free = not any(task.chosen.get(key) for key in ("actors.count", "actors.envs"))
            has_replay = isinstance(config, OffPolicyConfig)
            config = config.changed("actors", elastic=is_free and has_replay)
        return replace(self, config=config, task=task, cost=traits.cost)


def load_request(target: str, overrides: Settings) -> Request:
    """`target` is a preset, a YAML file, or anything that names an environment."""
    name, preset_id, written = read_target(target)
    return make_request(name, preset_id, written | overrides)


def make_request(
    name: str,
    preset_id: str | None,
    chosen: Settings,
    algorithm: type[Algorithm[Any]] | None = None,
) -> Request:
    if (env_id := chosen.get("env.id", preset_id)) is None:
        raise RefusedError("env.id is not set, and no preset is named")
    task = Task(str(env_id), chosen, preset_id)
    if algorithm is None and chosen.get("algo") is None:
        # Until the actions are known, any agent that might be chosen and has these settings serves.
        algorithm = find_agent(_first_that_reads(chosen, USUAL_AGENTS))
    algorithm = algorithm or find_agent(chosen.get("algo"))
    return Request(name, configure(algorithm, task), frozenset(chosen), algorithm, task)


def prepared(
    request: Request, resolve_paths: bool = True, local: bool = False
) -> tuple[Request, EnvSpec]:
    """Try a new run's environment, and settle the defaults that depend on it."""
    given = with_files_moved(request.given, Path.resolve) if resolve_paths else request.given
    env_id = canonical_id(str(given.get("env.id", request.config.env.id)))
    if request.config.init:
        source = Path(request.config.init).expanduser().resolve()
        given = inherited_settings(source) | given | {"init": str(source)}
        request = replace(request, algorithm=find_agent(given["algo"]))
    request = request.refitted(env_id=env_id, chosen=given)
    if given.get("algo") is None:
        request = _with_an_agent_that_suits(request, request.goes_by_the_clock(local))
    else:
        request = request.refitted(traits=_traits(request.config, thorough=True))
    assert request.task and request.task.traits
    _check(request, spec := (traits := request.task.traits).spec)
    if request.algorithm.fits_episodes(request.task):
        steps = probe_episode_steps(request.config.env, traits)
        request = request.refitted(traits=replace(traits, episode_steps=steps))
    if request.config.init:
        check_init(request.config, spec)
    return replace(request, env_code=env_code(request.config.env)), spec


def checked_traits(request: Request) -> EnvTraits:
    """Refuse an environment that cannot be made, or that the algorithm cannot learn."""
    _check(request, (traits := _traits(request.config, thorough=False)).spec)
    return traits


def _with_an_agent_that_suits(request: Request, by_the_clock: bool) -> Request:
    factored = request.given.get("env.factored_actions", False)
    traits = _traits(request.config.changed("env", factored_actions=factored), thorough=True)
    able = agents_for(traits.spec)
    if is_slow := by_the_clock and traits.cost.is_slow:  # a replay gets more from each step
        able.sort(key=lambda name: not issubclass(find_agent(name).config_class, OffPolicyConfig))
    name = USUAL_AGENTS[0] if traits.spec.is_numbered else _first_that_reads(request.given, able)
    facts = describe_actions(traits.spec) + " and the steps are slow" * is_slow
    notice = f"The actions are {facts}, so the agent is {name}."
    notices = () if traits.spec.is_numbered else (notice,)
    request = replace(request, algorithm=find_agent(name), notices=notices)
    return request.refitted(traits=traits, chosen=request.given | {"algo": name})


def _first_that_reads(settings: Settings, names: Sequence[str]) -> str:
    """If none reads them all, give the first, which will refuse the others by name."""
    return next((name for name in names if all(map(find_agent(name).reads, settings))), names[0])


def _traits(config: Config, thorough: bool) -> EnvTraits:
    env = config.env
    if env.screen_size != FULL_SIZE and not is_atari(env.id):
        raise RefusedError("env.screen_size is for Atari; use the wrapper ResizeObservation")
    if env.processes and is_atari(env.id):
        raise RefusedError("env.processes is not for Atari, whose emulator has threads of its own")
    return probe_traits(env, thorough)


def _check(request: Request, spec: EnvSpec) -> None:
    config = request.config
    if not request.algorithm.takes(spec):
        raise RefusedError(
            f"{config.algo} cannot take these actions, which are {describe_actions(spec)}. "
            f"Use --algo {' or '.join(agents_for(spec))}"
        )
    if config.actors.elastic and not isinstance(config, OffPolicyConfig):
        raise RefusedError(f"actors.elastic needs a replay, and {config.algo} has none")
    request.algorithm(config, spec).check()
    if config.eval_env != config.env:
        probe(config.eval_env).check_is(spec, "evaluation's environment (eval.env)", "training's")
    check_trackers(config.tracking)
