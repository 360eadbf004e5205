"""Tries an environment once, so that what is wrong with it is refused before a run starts."""

import re
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ..core.config.defaults import EnvTraits, is_atari
from ..core.config.loading import suggest
from ..core.config.presets import PRESETS
from ..core.config.settings import EnvConfig
from ..core.errors import RefusedError
from ..core.specs import MASK, EnvSpec
from .atari import AtariBatch
from .gym_batch import GymBatch

_PROBE_STEPS = 2
_RESET_ARGUMENTS = re.compile(r"reset\(\) got an unexpected keyword argument '(seed|options)'")
_NOT_THE_USERS = (Path(__file__).resolve().parents[1], Path(gymnasium.__file__).resolve().parent)
_OUR_FOLDERS = ("agents", "core", "envs", "models")


def probe(config: EnvConfig) -> EnvSpec:
    return probe_traits(config).spec


def probe_traits(config: EnvConfig) -> EnvTraits:
    """Probe an environment. With `env.action_masks` unset, the spec has a mask if it shows one."""
    with refusing(f"the environment {config.id!r}", config.id):
        if is_atari(config.id):
            with closing(AtariBatch(config, 1)) as games:
                return EnvTraits(games.spec)
        looking = config.action_masks is not False
        with closing(GymBatch(config.model_copy(update={"action_masks": looking}), 1)) as batch:
            observation = batch.reset(np.zeros(1, int))
            for _ in range(_PROBE_STEPS):
                first_allowed = observation[MASK].argmax(1) if looking else np.zeros(1, int)
                observation = batch.step(first_allowed).observation
    spec = batch.spec
    if config.action_masks is None and not batch.has_shown_a_mask:
        spec = replace(spec, fields=spec.network_fields)
    return EnvTraits(spec, *_limits(batch.envs[0]))


def closed_batch(config: EnvConfig) -> GymBatch:
    """Make the environment and close it again, for its spaces and its wrappers."""
    what = f"the environment {config.id!r}"
    with refusing(what, config.id), closing(GymBatch(config, 1)) as batch:
        return batch


@contextmanager
def refusing(what: str, env_id: str = "") -> Iterator[None]:
    """Turn an error inside into a `RefusedError` that shows the user's part of the traceback."""
    try:
        yield
    except RefusedError:
        raise
    except (Exception, SystemExit) as error:
        raise RefusedError(f"cannot use {what}: {_explain(error, env_id)}") from error


def _explain(error: BaseException, env_id: str) -> str:
    unknown = isinstance(error, gymnasium.error.UnregisteredEnv) and "-v" not in env_id
    if unknown and (hint := suggest(env_id, PRESETS)):
        return f"it is no preset or Gymnasium id{hint}"
    if isinstance(error, gymnasium.error.DependencyNotInstalled) and "Box2D" in str(error):
        return 'it needs Box2D, which is the extra `box2d`. In a clone: pip install ".[box2d]"'
    if isinstance(error, TypeError) and _RESET_ARGUMENTS.search(str(error)):
        return (
            f"TypeError: {error}. Define it as `reset(self, *, seed=None, options=None)`, and "
            f"call `super().reset(seed=seed)` in it"
        )
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if _is_the_users(frame.filename)]
    if not frames and not isinstance(error, SyntaxError):
        return "".join(report.format_exception_only()).rstrip()
    report.stack = traceback.StackSummary.from_list(frames)
    return "\n" + "".join(report.format(chain=False)).rstrip()


def _is_the_users(filename: str) -> bool:
    ours, gymnasiums = _NOT_THE_USERS
    libraries = [gymnasiums, *(ours / folder for folder in _OUR_FOLDERS)]
    in_library = any(map(Path(filename).resolve().is_relative_to, libraries))
    in_python = filename.startswith("<frozen") or "/importlib/" in filename
    return not (in_library or in_python or "contextlib" in filename)


def _limits(env: Any) -> tuple[int | None, float | None]:
    """Give the environment's time limit, and the score at which it counts as solved."""
    threshold = getattr(env.unwrapped.spec, "reward_threshold", None)
    threshold = getattr(env.unwrapped, "reward_threshold", threshold)
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None), None if threshold is None else float(threshold)
