"""Lists the runs that a comparison asks for, and chooses a folder for each."""

import hashlib
import itertools
import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from ..agents.base import Algorithm
from ..agents.registry import AGENTS, algo_name, find_agent, restore_config
from ..core.code_digest import code_digest
from ..core.config.defaults import is_atari
from ..core.config.loading import as_json, read_target, settings_of
from ..core.config.references import CODE_SETTINGS
from ..core.config.settings import Config, Settings
from ..core.errors import RefusedError
from ..core.scores import format_score
from ..core.storage.run_folder import RunFolder
from ..core.user_code import load
from ..training.callbacks import Callback
from ..training.requests import Request, make_request, prepared
from .baselines import BASELINES, Baseline, run_baseline
from .hooks import run_hooks
from .launch import resume, train

MAX_RUNS = 10_000


@dataclass(frozen=True)
class SweptRun:
    """Describes one run of a sweep in plain data, since its agent may be in the user's code."""

    name: str
    preset_id: str | None
    settings: Settings
    path: Path
    env_code: str | None

    @property
    def request(self) -> Request:
        algorithm = find_algorithm(self.settings["algo"])
        return make_request(self.name, self.preset_id, self.settings, algorithm)

    @property
    def is_finished(self) -> bool:
        return RunFolder(self.path).is_finished and not self.is_stale

    @property
    def is_stale(self) -> bool:
        """Say whether the run trained on other code, as when a file is edited during a sweep."""
        summary = RunFolder(self.path).summary()
        return summary is not None and summary.get("env_code") != self.env_code

    @property
    def saved_config(self) -> Config:
        return restore_config(RunFolder(self.path).settings())

    @property
    def outcome(self) -> str:
        summary = RunFolder(self.path).summary() or {}
        score, metric = summary["score"], self.settings.get("eval.metric")
        text = format_score(score["mean_return"])
        if metric in score["metrics"]:
            text += f", {metric} {format_score(score['metrics'][metric])}"
        return f"{text} after {summary['env_steps']:,} steps"

    def train(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train it in this process, from its last checkpoint if a sweep was cut short there."""
        # Import before the clock starts, or a process's first run would be timed as slower.
        if is_baseline := self.settings["algo"] in BASELINES:
            import_module("ray.rllib.algorithms")
        if (self.path / "run.json").exists():
            with suppress(RefusedError):
                if not self.is_stale:
                    resume(self.path, {}, local=True, callbacks=callbacks)
                    return
            with RunFolder(self.path).locked():  # `compare` skips a hidden folder
                self.path.rename(self.path.with_name(f".{self.path.name}-{time.time_ns()}"))
        if is_baseline:
            run_baseline(self.request, self.path)
        else:
            train(self.request, self.path, local=True, callbacks=callbacks)


def find_algorithm(algo: str) -> type[Algorithm[Any]]:
    return Baseline if algo in BASELINES else find_agent(algo)


def plan_sweep(
    target: str,
    overrides: Settings,
    algos: list[str],
    seeds: range,
    swept: dict[str, list[Any]],
    out: Path,
) -> list[SweptRun]:
    """Plan a run for each algorithm, seed and combination of the swept values that it reads.

    Each configuration's environment is tried once, so what cannot be trained is refused here.
    """
    name, preset_id, written = read_target(target)
    fixed = written | overrides
    if source := fixed.get("init"):
        fixed["init"] = str(run_hooks().resolve(Path(source).expanduser()).resolve())
    if not algos:
        request = make_request(name, preset_id, fixed) if fixed.get("algo") is None else None
        algos = [prepared(request, local=True)[0].config.algo if request else fixed["algo"]]
    algos = [algo_name(algo) for algo in algos]
    _check(algos, overrides, swept, len(seeds))
    env_id = str(fixed.get("env.id", preset_id))
    # Each run has one core to itself, and a fixed, large number of final episodes.
    usual = {
        "learner.threads": 1,
        "eval.clips": 0,
        "eval.final_episodes": 30 if is_atari(env_id) else 100,
        "eval.final_error": None,
    }
    runs: dict[Path, SweptRun] = {}  # by path: a value that an algorithm ignores adds no run
    groups: dict[str, tuple[str, str | None]] = {}
    for seed, algo, values in itertools.product(seeds, algos, itertools.product(*swept.values())):
        asked = usual | fixed | dict(zip(swept, values, strict=True))
        settings = {key: value for key, value in asked.items() if _applies(key, algo, algos)}
        settings["algo"] = algo
        if (group := repr(settings)) not in groups:
            groups[group] = _identify(make_request(name, preset_id, settings, find_algorithm(algo)))
        folder, code = groups[group]
        path = out.absolute() / "runs" / folder / f"seed-{seed}"
        runs[path] = SweptRun(name, preset_id, settings | {"seed": seed}, path, code)
    return list(runs.values())


def _applies(setting: str, algo: str, algos: list[str]) -> bool:
    """Say whether a setting is for `algo`. An unknown one is, so that it is refused as a typo."""
    known = (*AGENTS.values(), *map(find_algorithm, algos))
    return find_algorithm(algo).reads(setting) or not any(each.reads(setting) for each in known)


def _check(algos: list[str], overrides: Settings, swept: dict[str, list[Any]], seeds: int) -> None:
    for algo in algos:
        find_algorithm(algo)
    for key, values in swept.items():
        if key in ("algo", "seed"):
            raise RefusedError(f"to vary {key}, use --{key}s")
        if not isinstance(values, list) or not values:
            raise RefusedError(f"--sweep {key} needs a list of values, such as {key}=[1,2]")
    if "seed" in overrides:
        raise RefusedError("seeds are chosen with --seeds and --first-seed")
    for key in overrides | swept:
        if not any(_applies(key, algo, algos) for algo in algos):
            raise RefusedError(f"{key} is not used by {' or '.join(algos)}")
    count = len(algos) * seeds * math.prod(map(len, swept.values()))
    if count > MAX_RUNS:
        raise RefusedError(f"that is {count:,} runs, and the limit is {MAX_RUNS:,}")


def _identify(request: Request) -> tuple[str, str | None]:
    """Give a configuration's folder, and the digest of its environment's code.

    Other settings, other defaults or other code give another folder, so that a finished run is
    never taken for a different one.
    """
    fitted, _ = prepared(request)
    encoder = settings_of(fitted.config).get("network.encoder")
    own_code = code_digest([request.algorithm, encoder and load(encoder)])
    # Code is named as the user named it, so that a project may move.
    requested = settings_of(request.config)
    named = {key: value for key, value in requested.items() if key in CODE_SETTINGS}
    settings = as_json(settings_of(fitted.config) | named | {"seed": None})
    identity = [settings, fitted.env_code, own_code]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{request.config.algo.rpartition(':')[2]}-{digest[:10]}", fitted.env_code
