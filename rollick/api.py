"""`rollick.train`, `rollick.resume` and `rollick.load`."""

import copy
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from .cluster import training
from .cluster.driver import Outcome
from .core.errors import RefusedError
from .core.imports import forget_edited_files
from .core.lending import NO_IMPORT_PATH, lending, reference_to
from .core.loading import load_request, restore_config, settings_from, settings_of
from .core.presets import Settings, is_atari
from .core.run_folder import RunFolder
from .core.seeds import restoring_globals

if TYPE_CHECKING:
    from torch import nn

    from .analysis.agent import Agent

EnvLike = str | Callable[..., gymnasium.Env[Any, Any]]
"""A target as on the command line, an environment's class, or a function that makes one."""
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """It also serves as the path of its folder."""

    path: Path
    summary: dict[str, Any]

    @property
    def score(self) -> float | None:
        """The best policy's mean return on fresh episodes."""
        return self.summary["score"]["mean_return"] if self.summary.get("score") else None

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    env: EnvLike | PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    algo: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    actors: int | None = None,
    encoder: "Callable[..., nn.Module] | None" = None,
    local: bool = False,
    address: str | None = None,
    out: PathLike | None = None,
) -> Run:
    """`settings` are nested or dotted, as in a YAML file. `encoder` is a module, or makes one."""
    flags = {"algo": algo, "seed": seed, "steps": steps, "minutes": minutes, "actors.count": actors}
    named, lent = _code(os.fspath(env) if isinstance(env, os.PathLike) else env, encoder)
    request = load_request(named.pop("env.id"), _settings(settings, flags) | named)
    with _guest(_registered(request.config.env.id) | lent):
        return _as_run(training.train(request, Path(out) if out else None, local, address))


def resume(
    run: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    actors: int | None = None,
    env: EnvLike | None = None,
    encoder: "Callable[..., nn.Module] | None" = None,
    local: bool = False,
    address: str | None = None,
) -> Run:
    """`steps` is the run's total. `env` and `encoder` are for code that has no import path."""
    flags = {"steps": steps, "minutes": minutes, "actors.count": actors}
    named, lent = _code(env, encoder)
    with _guest(_registered(RunFolder.open(Path(run)).config().env.id) | lent):
        overrides = _settings(settings, flags) | named
        return _as_run(training.resume(Path(run), overrides, local, address))


def load(
    run: PathLike,
    *,
    last: bool = False,
    env: EnvLike | None = None,
    encoder: "Callable[..., nn.Module] | None" = None,
) -> "Agent":
    """The run's best policy, or its `last`. `env` and `encoder` are as for `resume`."""
    from .analysis.agent import Agent

    folder, (named, lent) = RunFolder.open(Path(run)), _code(env, encoder)
    with _guest(lent):
        config = restore_config(settings_of(folder.config()) | named)
        return Agent(folder, "last" if last else "best", config)


def _settings(settings: Mapping[str, Any] | None, flags: Settings) -> Settings:
    given = {key: value for key, value in flags.items() if value is not None}
    return settings_from(settings or {}) | given


def _code(env: Any, encoder: Any) -> tuple[Settings, dict[str, Any]]:
    """The settings that name the caller's code, and the objects behind those names."""
    if env is not None and not isinstance(env, str) and not callable(env):
        raise RefusedError(
            f"every actor makes its own environments, so pass a class or a function, not {env!r}"
        )
    named, lent = {}, {}
    for key, thing in (("env.id", env), ("network.encoder", encoder)):
        if isinstance(thing, str):
            named[key] = thing
        elif thing is not None:
            name = reference_to(thing)
            named[key] = name = f"{NO_IMPORT_PATH}:encoder" if name in lent else name
            is_module = hasattr(thing, "state_dict") and not isinstance(thing, type)
            lent[name] = partial(copy.deepcopy, thing) if is_module else thing
    return named, lent


def _registered(env_id: str) -> dict[str, Any]:
    """An id that the caller registered is unknown to the workers."""
    known = env_id in gymnasium.registry and not is_atari(env_id)
    return {env_id: gymnasium.registry[env_id]} if known else {}


@contextmanager
def _guest(lent: Mapping[str, Any]) -> Iterator[None]:
    """Leave the caller's random generators, and torch's threads, as they were found."""
    forget_edited_files()
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    try:
        with lending(lent), restoring_globals():
            yield
    finally:
        if torch:
            torch.set_num_threads(threads)


def _as_run(outcome: Outcome) -> Run:
    """The run has saved. A script that was told to stop must not go on to its next line."""
    if outcome.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if outcome.signal:
        raise SystemExit(128 + outcome.signal)
    return Run(outcome.path, outcome.summary)
