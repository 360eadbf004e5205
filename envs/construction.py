"""Makes one Gymnasium environment from its config."""

import copy
import errno
import inspect
import itertools
import random
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from ..core.code_digest import code_digest, is_users
from ..core.config.loading import suggest
from ..core.config.settings import EnvConfig
from ..core.episode_info import EpisodeTotals
from ..core.errors import RefusedError
from ..core.types import EnvCall
from ..core.user_code import file_of, find, load, takes_no_arguments
from ..core.watchdog import Watchdog
from .spaces import MASK_KEY
from .vector_view import VectorView

Env = gymnasium.Env[Any, Any]

_INDEX = "env_index"
_REQUIRED = inspect.Parameter.empty
_MASK_METHODS = ("action_masks", "action_mask")
_SETTINGS_NAME = re.compile(r"(.*_)?(config|conf|cfg|context|options|params|settings)")
_FOR_GYMNASIUM = ("max_episode_steps", "disable_env_checker")


class MaskFromMethod(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts the answer of a method such as sb3-contrib's `action_masks()` into `info`."""

    def __init__(self, env: Env, method: Callable[[], Any]) -> None:
        super().__init__(env)
        self._method = method

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return observation, {MASK_KEY: self._method(), **(info or {})}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not terminated:  # many such methods raise once the game is over
            info = {MASK_KEY: self._method(), **(info or {})}
        return observation, reward, terminated, truncated, info


class WithTotals(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts sums and means over the episode into `info`."""

    def __init__(self, env: Env, totals: EpisodeTotals) -> None:
        super().__init__(env)
        self._totals = totals

    def reset(self, **arguments: Any) -> Any:
        self._totals.reset()
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        *results, info = self.env.step(action)
        return *results, {**(info or {}), **self._totals.add(info)}


def make_env(config: EnvConfig, vector_size: int = 1) -> Env:
    """A target that makes a `VectorEnv` is asked for `vector_size` copies, and gives a view."""
    with Watchdog("making an environment"), ExitStack() as if_it_fails:
        env: Any = _unwrapped(config, vector_size)
        if_it_fails.callback(env.close)
        is_vector = isinstance(env, VectorEnv)
        for name, arguments in config.named_wrappers:
            env = _wrapper(name, is_vector)(env, **copy.deepcopy(arguments))
        totals = None
        if config.summed_metrics or config.averaged_metrics:
            totals = EpisodeTotals(config.summed_metrics, config.averaged_metrics)
        made: Env = env
        if is_vector:
            made = VectorView(env, totals)
        elif totals:
            made = WithTotals(env, totals)
        if config.action_masks is not False and (method := _mask_method(made)):
            made = MaskFromMethod(made, method)
        if_it_fails.pop_all()
        return made


def call_method(env: Env, call: EnvCall) -> None:
    """Call the outermost method of that name, on an environment or on each copy in a vector."""
    if isinstance(view := env.unwrapped, VectorView):
        method = view.method(call.method)
    else:
        method = env.has_wrapper_attr(call.method) and env.get_wrapper_attr(call.method)
    if not callable(method):
        raise RefusedError(
            f"a callback called {call.method!r}, which the environment does not have"
        )
    with Watchdog(f"an environment's {call.method}"):
        method(*copy.deepcopy(call.args), **copy.deepcopy(call.kwargs))


@contextmanager
def numbered(config: EnvConfig) -> Iterator[EnvConfig]:
    """Fill in any `env_index` parameter with the lowest number that no live copy on the node has.

    A name for a socket holds the number. The system frees it even if this process is killed.
    """
    if _INDEX in config.kwargs or not _takes_index(config):
        yield config
        return
    with socket.socket(socket.AF_UNIX) as holder:
        for index in itertools.count():
            try:
                holder.bind(f"\0rollick-env-{index}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        yield config.model_copy(update={"kwargs": config.kwargs | {_INDEX: index}})


def _takes_index(config: EnvConfig) -> bool:
    if isinstance(source := _source_of(config.id), EnvSpec):
        source = None if _INDEX in source.kwargs else _entry_point_of(source)
    return callable(source) and _INDEX in inspect.signature(source).parameters


def takes_render_mode(config: EnvConfig) -> bool:
    source = _source_of(config.id)
    try:
        if callable(source):
            inspect.signature(source).bind_partial(render_mode="rgb_array")
    except TypeError:
        return False
    return True


def env_code(config: EnvConfig) -> str | None:
    """Give a digest of the user's own code for an environment, or None if there is none."""
    things = [_wrapper(name, bool(config.vectorized)) for name, _ in config.named_wrappers]
    if isinstance(source := _source_of(config.id), EnvSpec):
        things.append(entry_point := _entry_point_of(source))
        if ":" in config.id or is_users(entry_point):  # the registration is the user's too
            things.append([source.kwargs, source.max_episode_steps])
    return code_digest([source, *things])


def _source_of(env_id: str) -> Callable[..., Any] | EnvSpec | None:
    """Give the class or function that an id names, or its entry in Gymnasium's registry."""
    found: object = find(env_id)
    if callable(found) or isinstance(found, EnvSpec):
        return found
    name = env_id.rpartition(":")[2]
    if (path := file_of(env_id)) and name not in gymnasium.registry:
        raise RefusedError(f"{path} has no class, function or registered id {name!r}")
    return gymnasium.registry.get(name)


def _entry_point_of(spec: EnvSpec) -> Any:
    point = spec.entry_point or spec.vector_entry_point
    return load_env_creator(point) if isinstance(point, str) else point


def _unwrapped(config: EnvConfig, vector_size: int) -> Env | VectorEnv[Any, Any, Any]:
    source, given = _source_of(config.id), copy.deepcopy(config.kwargs)  # the env may alter them
    if callable(source):
        own = _vector_arguments(source, config, vector_size)
        env: Env = source(**own | _arguments_for(source, given, {}))
        if not isinstance(env, gymnasium.Env | VectorEnv):
            raise RefusedError(f"{config.id} gave {env!r}, which is no gymnasium.Env or VectorEnv")
        return env
    if source and source.entry_point is None:  # only a `vector_entry_point` is registered
        return gymnasium.make_vec(source, given.pop("num_envs", vector_size), **given)
    # Gymnasium's checker turns harmless habits into warnings, and some into errors.
    options = {"disable_env_checker": True}
    options |= {key: given.pop(key) for key in _FOR_GYMNASIUM if key in given}
    if source:
        given = _arguments_for(_entry_point_of(source), given, source.kwargs)
    return gymnasium.make(source or config.id, **options, **given)


def _vector_arguments(factory: Callable[..., Any], config: EnvConfig, size: int) -> dict[str, int]:
    """Fill in `num_envs` and `seed`: envpool, for one, takes its seed only when it is made."""
    parameters = inspect.signature(factory).parameters
    needs_size = "num_envs" in parameters and parameters["num_envs"].default is _REQUIRED
    if not (config.vectorized or needs_size):
        return {}
    values = {"num_envs": size, "seed": random.getrandbits(30)}
    return {name: value for name, value in values.items() if name in parameters}


def _arguments_for(
    factory: Callable[..., Any], given: dict[str, Any], registered: Mapping[str, Any]
) -> dict[str, Any]:
    """Fit `env.kwargs` to a constructor that takes its settings in a dict, as RLlib's do.

    `config.length` goes into the dict `config`. So does `length`, if no parameter has that name.
    """
    parameters = inspect.signature(factory).parameters
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    holder = next(filter(_SETTINGS_NAME.fullmatch, named), None)
    if holder is None and len(named) == 1:
        holder = next((n for n, p in named.items() if _is_annotated_as_dict(p)), None)
    required = holder is not None and named[holder].default is _REQUIRED
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    arguments: dict[str, Any] = {}
    for key, value in sorted(given.items(), key=lambda item: (item[0] not in named, item[0])):
        path = key.split(".")
        if path[0] not in named:
            path = [holder, key] if holder and (required or not takes_any) else [key]
        branch = arguments
        for name in path[:-1]:
            if not isinstance(branch.get(name), dict):
                defaults = registered.get(name) if branch is arguments else None
                branch[name] = copy.deepcopy(defaults or {})
            branch = branch[name]
        branch[path[-1]] = value
    if holder and required and holder not in registered:
        arguments.setdefault(holder, {})
    return arguments


def _is_annotated_as_dict(parameter: inspect.Parameter) -> bool:
    return bool(re.search("dict|mapping|envcontext", str(parameter.annotation), re.IGNORECASE))


def _mask_method(env: Env) -> Callable[[], Any] | None:
    found = (env.get_wrapper_attr(name) for name in _MASK_METHODS if env.has_wrapper_attr(name))
    # A method with a parameter, such as Taxi's `action_mask(state)`, is not the current mask.
    return next(filter(takes_no_arguments, found), None)


def _wrapper(name: str, for_vector: bool) -> Any:
    if ":" in name or file_of(name):
        return load(name)
    module: Any = gymnasium.wrappers.vector if for_vector else gymnasium.wrappers
    if name not in (known := module.__all__):
        kind = "vector wrapper" if for_vector else "wrapper"
        raise RefusedError(f"Gymnasium has no {kind} {name!r}{suggest(name, known)}")
    return getattr(module, name)
