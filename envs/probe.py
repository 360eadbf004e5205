"""Tries an environment once, so that what is wrong with it is refused before a run starts."""

import re
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
import psutil

from ..core.config.defaults import MAX_EPISODE_SPAN, EnvCost, EnvTraits, is_atari
from ..core.config.loading import suggest
from ..core.config.presets import PRESETS
from ..core.config.settings import EnvConfig
from ..core.errors import RefusedError
from ..core.seeds import keeping_globals
from ..core.specs import MASK, EnvSpec
from .atari import AtariBatch
from .gym_batch import SEVERAL_COPIES, GymBatch
from .processes import ProcessBatch
from .vector_view import VectorView

_PROBE_STEPS = 2
_MEASURED_STEPS = 5
_PROBED_EPISODES, _MIN_VARYING_STEPS = 5, 32
_MAX_STEP_SECONDS = 0.05  # with slower steps, whole episodes are not probed
_CONFIRMATIONS = 8  # an environment that ignores its seed may look disturbed once by chance
_RESET_ARGUMENTS = re.compile(r"reset\(\) got an unexpected keyword argument '(seed|options)'")
_NOT_THE_USERS = (Path(__file__).resolve().parents[1], Path(gymnasium.__file__).resolve().parent)
_OUR_FOLDERS = ("agents", "core", "envs", "models")


def probe(config: EnvConfig) -> EnvSpec:
    return probe_traits(config).spec


def probe_traits(config: EnvConfig, thorough: bool = False) -> EnvTraits:
    """Probe an environment. With `env.action_masks` unset, the spec has a mask if it shows one.

    A `thorough` probe measures a copy again once it is warm, and tries a second one beside it.
    """
    with refusing(f"the environment {config.id!r}", config.id):
        if is_atari(config.id):
            with closing(AtariBatch(config, 1)) as games:
                return EnvTraits(games.spec)
        looking = config.model_copy(update={"action_masks": config.action_masks is not False})
        before = _Usage.now()
        with closing(GymBatch(looking, 1)) as batch:
            built = _Usage.now()
            cost = replace(_measured_play(batch, _PROBE_STEPS)[1], reset_seconds=0.0)
            spec, (env,) = batch.spec, batch.envs
            if config.action_masks is None and not batch.has_shown_a_mask:
                spec = replace(spec, fields=spec.network_fields)
            vector_size = env.size if isinstance(env, VectorView) else None
            interferes = False
            if thorough:
                alone, cost = _measured_play(batch, _MEASURED_STEPS)
            cost = replace(
                cost,
                build_seconds=built.seconds - before.seconds,
                build_cpu_seconds=built.cpu_seconds - before.cpu_seconds,
                nbytes=max(0, _Usage.now().nbytes - before.nbytes),
            )
            if thorough and config.processes is None and not vector_size:
                interferes = _interferes(batch, looking, alone)
            traits = EnvTraits(spec, *_limits(env), cost, interferes, vector_size)
        if interferes:
            _check_two_processes(looking)
        return traits


def probe_episode_steps(config: EnvConfig, traits: EnvTraits) -> int | None:
    """Give the time limit if a memory can span it, or else the longest of a few random episodes."""
    if traits.time_limit and traits.time_limit <= MAX_EPISODE_SPAN:
        return traits.time_limit
    if is_atari(config.id) or traits.cost.step_seconds > _MAX_STEP_SECONDS:
        return None
    rng, lengths = np.random.default_rng(0), [0]
    with refusing(f"the environment {config.id!r}"), closing(GymBatch(config, 1)) as batch:
        observation, spec = batch.reset(np.zeros(1, int)), batch.spec
        while len(lengths) <= _PROBED_EPISODES and lengths[-1] < MAX_EPISODE_SPAN:
            preferences = rng.uniform(-1, 1, (1, spec.action_width))
            preferences[:, : sum(spec.choices)] += 2 * observation.get(MASK, 0)
            step = batch.step(spec.best_actions(preferences))
            observation, lengths[-1] = step.observation, lengths[-1] + 1
            lengths += [0] * int(step.ended[0])
    # If they vary, a better policy's episodes may be longer still.
    return max(lengths) if len({*lengths[:-1]}) <= 1 else max(*lengths, _MIN_VARYING_STEPS)


class _Usage(NamedTuple):
    """Holds what this process has used, with any children: a simulator is often one."""

    seconds: float
    cpu_seconds: float
    nbytes: int

    @classmethod
    def now(cls) -> Self:
        seconds, cpu_seconds = time.perf_counter(), time.process_time()
        nbytes = psutil.Process().memory_info().rss
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                cpu_seconds += sum(child.cpu_times()[:2])
                nbytes += child.memory_info().rss
        return cls(seconds, cpu_seconds, nbytes)


def _play(batch: GymBatch, seed: int, steps: int = _MEASURED_STEPS) -> Iterator[bytes]:
    """Reset and step a copy, taking the first allowed action, and give what each call showed."""
    observation = batch.reset(np.array([seed]))
    yield b"".join(array.tobytes() for array in observation.values())
    for _ in range(steps):
        step = batch.step(batch.spec.idle_actions(observation))
        observation = step.observation
        yield b"".join(a.tobytes() for a in (*observation.values(), step.reward, step.ended))


def _measured_play(batch: GymBatch, steps: int) -> tuple[list[bytes], EnvCost]:
    """Give what a few steps showed, and their median time."""
    shown, times = [], [(time.perf_counter(), time.thread_time())]
    for each in _play(batch, 0, steps):
        shown.append(each)
        times.append((time.perf_counter(), time.thread_time()))
    (reset, _), *each_step = np.diff(times, axis=0).tolist()
    seconds, cpu_seconds = np.median(each_step, axis=0).tolist()
    return shown, EnvCost(seconds, cpu_seconds, reset_seconds=reset)


def _interferes(batch: GymBatch, config: EnvConfig, alone: list[bytes]) -> bool:
    """Say whether a second copy fails, or changes an episode that otherwise repeats for a seed."""

    def is_disturbed(other: GymBatch) -> bool:
        beside, others_turns = [], _play(other, 1, 2 * _MEASURED_STEPS + 1)
        for shown in _play(batch, 0):
            beside.append(shown)
            with keeping_globals():  # to share only the global generators does no harm
                deque(islice(others_turns, 2))
        return beside != alone and list(_play(batch, 0)) == alone

    try:
        with closing(GymBatch(config, 1)) as other:
            return all(is_disturbed(other) for _ in range(_CONFIRMATIONS))
    except Exception:
        return True


def _check_two_processes(config: EnvConfig) -> None:
    try:
        with closing(ProcessBatch(config, 2)) as both:
            both.reset(np.arange(2))
    except Exception as error:
        raise RefusedError(
            f"cannot use two copies of the environment {config.id!r}, even in a process each: "
            f"{type(error).__name__}: {error}. {SEVERAL_COPIES}"
        ) from error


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
    if isinstance(error, gymnasium.error.DependencyNotInstalled) and "MuJoCo" in str(error):
        return 'it needs MuJoCo, which is the extra `mujoco`. In a clone: pip install ".[mujoco]"'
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
