"""`rollick.train`, `rollick.resume` and `rollick.load`."""

import copy
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import torch
from torch import nn

from .agents.base import Agent
from .agents.registry import restore_config
from .analysis.policy import TrainedPolicy
from .cluster import launch
from .core.config.defaults import is_atari
from .core.config.loading import settings_from
from .core.config.settings import Settings
from .core.errors import RefusedError
from .core.seeds import keeping_globals
from .core.storage.run_folder import RunFolder
from .core.user_code import NO_IMPORT_PATH, forget_edited_files, providing, reference_to
from .training.callbacks import Callback
from .training.callbacks import Evaluation as Evaluation
from .training.driver import Outcome
from .training.requests import load_request

EnvLike = str | Callable[..., gymnasium.Env[Any, Any]]
"""A target as on the command line, an environment's class, or a function that makes one."""
AgentLike = str | type[Agent[Any]]
"""A built-in algorithm's name, a `file.py:Name`, or an agent's class."""
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """Describes a run that has ended. It also serves as the path of its folder."""

    path: Path
    summary: dict[str, Any]

    @property
    def score(self) -> float | None:
        """The best policy's mean return on fresh episodes."""
        return self.summary["score"]["mean_return"] if self.summary.get("score") else None

    @property
    def metrics(self) -> dict[str, float]:
        """The means of the environment's own metrics, over those episodes."""
        return dict((self.summary.get("score") or {}).get("metrics", {}))

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    env: EnvLike | PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    algo: AgentLike | None = None,
    seed: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    actors: int | None = None,
    encoder: Callable[..., nn.Module] | None = None,
    init: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    local: bool = False,
    address: str | None = None,
    out: PathLike | None = None,
) -> Run:
    """`settings` are nested or dotted, as in a YAML file. `encoder` is a module, or makes one."""
    flags = {"seed": seed, "steps": steps, "minutes": minutes, "actors.count": actors}
    given = _settings(settings, flags | {"init": init and os.fspath(init)})
    named, provided = _code(os.fspath(env) if isinstance(env, os.PathLike) else env, encoder, algo)
    with _in_callers_process(provided):
        request = load_request(named.pop("env.id"), given | named)
        with providing(_registered(request.config.env.id)):
            folder = Path(out) if out else None
            return _as_run(launch.train(request, folder, local, address, callbacks=callbacks))


def resume(
    run: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    actors: int | None = None,
    env: EnvLike | None = None,
    encoder: Callable[..., nn.Module] | None = None,
    algo: AgentLike | None = None,
    callbacks: Sequence[Callback] = (),
    local: bool = False,
    address: str | None = None,
) -> Run:
    """`steps` is the run's total. `env`, `encoder` and `algo` are for code without a file."""
    flags = {"steps": steps, "minutes": minutes, "actors.count": actors}
    named, provided = _code(env, encoder, algo)
    with _in_callers_process(
        _registered(str(RunFolder.open(Path(run)).settings().get("env.id"))) | provided
    ):
        overrides = _settings(settings, flags) | named
        return _as_run(launch.resume(Path(run), overrides, local, address, callbacks=callbacks))


def load(
    run: PathLike,
    *,
    last: bool = False,
    env: EnvLike | None = None,
    encoder: Callable[..., nn.Module] | None = None,
    algo: AgentLike | None = None,
) -> TrainedPolicy:
    """Give the run's best policy, or its `last`. The other arguments are as for `resume`."""
    folder, (named, provided) = RunFolder.open(Path(run)), _code(env, encoder, algo)
    with _in_callers_process(provided):
        config = restore_config(folder.settings() | named)
        return TrainedPolicy(config, folder.load_policy("last" if last else "best"))


def _settings(settings: Mapping[str, Any] | None, flags: Settings) -> Settings:
    given = {key: value for key, value in flags.items() if value is not None}
    return settings_from(settings or {}) | given


def _code(env: Any, encoder: Any, algo: Any) -> tuple[Settings, dict[str, Any]]:
    """The settings that name the caller's code, and the objects behind those names."""
    if env is not None and not isinstance(env, str) and not callable(env):
        raise RefusedError(
            f"every actor makes its own environments, so pass a class or a function, not {env!r}"
        )
    named, provided = {}, {}
    for key, thing in (("env.id", env), ("network.encoder", encoder), ("algo", algo)):
        if isinstance(thing, str):
            named[key] = thing
        elif thing is not None:
            name = reference_to(thing)
            if name in provided:  # two things may have one name, as lambdas do
                name = f"{NO_IMPORT_PATH}:{key.rpartition('.')[2]}"
            named[key] = name
            is_module = hasattr(thing, "state_dict") and not isinstance(thing, type)
            provided[name] = partial(copy.deepcopy, thing) if is_module else thing
    return named, provided


def _registered(env_id: str) -> dict[str, Any]:
    """An id that the caller registered is unknown to the workers."""
    known = env_id in gymnasium.registry and not is_atari(env_id)
    return {env_id: gymnasium.registry[env_id]} if known else {}


@contextmanager
def _in_callers_process(provided: Mapping[str, Any]) -> Iterator[None]:
    """Leave the caller's random generators, and torch's threads, as they were found."""
    forget_edited_files()
    threads = torch.get_num_threads()
    try:
        with keeping_globals(), providing(provided):
            yield
    finally:
        torch.set_num_threads(threads)


def _as_run(outcome: Outcome) -> Run:
    """The run has saved. A script that was told to stop must not go on to its next line."""
    if outcome.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if outcome.signal:
        raise SystemExit(128 + outcome.signal)
    return Run(outcome.path, outcome.summary)
