"""One Gymnasium environment, from its config."""

import inspect
from contextlib import ExitStack
from typing import Any

import gymnasium

from ..core.activity import Activity
from ..core.config import EnvConfig
from ..core.errors import RefusedError
from ..core.imports import file_of, find, load
from ..core.loading import suggest

Env = gymnasium.Env[Any, Any]


def make_env(config: EnvConfig) -> Env:
    with Activity("making an environment"), ExitStack() as if_it_fails:
        env = _unwrapped(config)
        if_it_fails.callback(env.close)
        for wrapper in config.wrappers:
            for name, arguments in (
                wrapper if isinstance(wrapper, dict) else {wrapper: {}}
            ).items():
                env = _wrapper(name)(env, **(arguments or {}))
        if_it_fails.pop_all()
        return env


def takes_render_mode(config: EnvConfig) -> bool:
    if not callable(factory := find(config.id)):
        return True
    try:
        inspect.signature(factory).bind_partial(render_mode="rgb_array")
    except TypeError:
        return False
    return True


def _unwrapped(config: EnvConfig) -> Env:
    found = find(config.id)
    if callable(found):
        env: Env = found(**config.kwargs)
        if not isinstance(env, gymnasium.Env):
            raise RefusedError(f"{config.id} gave {env!r}, which is no gymnasium.Env")
        return env
    registered = found if isinstance(found, gymnasium.envs.registration.EnvSpec) else config.id
    if path := file_of(config.id):
        registered = config.id.rpartition(":")[2]
        if registered not in gymnasium.registry:
            raise RefusedError(f"{path} has no class, function or registered id {registered!r}")
    # Its checker turns harmless habits into warnings, and some into errors.
    return gymnasium.make(registered, **{"disable_env_checker": True} | config.kwargs)


def _wrapper(name: str) -> Any:
    if ":" in name or file_of(name):
        return load(name)
    if name not in (known := gymnasium.wrappers.__all__):
        raise RefusedError(f"Gymnasium has no wrapper {name!r}{suggest(name, known)}")
    return getattr(gymnasium.wrappers, name)
