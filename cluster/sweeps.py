"""The runs that a comparison asks for, and where each one lives."""

import hashlib
import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.algorithms import FAMILIES
from ..core.code_digest import code_digest
from ..core.errors import RefusedError
from ..core.imports import load
from ..core.loading import Request, as_json, make_request, read_target, settings_of, suggest
from ..core.presets import Settings, is_atari
from ..core.references import CODE_SETTINGS
from ..core.run_folder import RunFolder
from .preparing import prepared

MOST_RUNS = 10_000


@dataclass(frozen=True)
class SweptRun:
    request: Request
    path: Path
    env_code: str | None

    @property
    def is_finished(self) -> bool:
        return RunFolder(self.path).is_finished and not self.is_stale

    @property
    def is_stale(self) -> bool:
        """Whether it was trained on other code, as when a file is edited during a sweep."""
        summary = RunFolder(self.path).summary()
        return summary is not None and summary.get("env_code") != self.env_code


def plan_sweep(
    target: str,
    overrides: Settings,
    algos: list[str],
    seeds: range,
    swept: dict[str, list[Any]],
    out: Path,
) -> list[SweptRun]:
    """Every algorithm, with every combination of the values that it reads, for every seed.

    Each configuration's environment is tried once, so what cannot be trained is refused here.
    """
    name, preset_id, written = read_target(target)
    fixed = written | overrides
    algos = [algo.lower() for algo in algos or [str(fixed.get("algo", "apex"))]]
    _check(algos, overrides, swept, len(seeds))
    env_id = str(fixed.get("env.id", preset_id))
    # Each run has one core to itself, and a closer final score than a single run needs.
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
        settings = {key: value for key, value in asked.items() if FAMILIES[algo].reads(key)}
        request = make_request(name, preset_id, settings | {"algo": algo, "seed": seed})
        if (group := repr((algo, settings))) not in groups:
            groups[group] = _identify(request)
        folder, code = groups[group]
        path = out.absolute() / "runs" / folder / f"seed-{seed}"
        runs[path] = SweptRun(request, path, code)
    return list(runs.values())


def _check(algos: list[str], overrides: Settings, swept: dict[str, list[Any]], seeds: int) -> None:
    for algo in algos:
        if algo not in FAMILIES:
            raise RefusedError(f"unknown algorithm {algo!r}{suggest(algo, FAMILIES)}")
    for key, values in swept.items():
        if key in ("algo", "seed"):
            raise RefusedError(f"to vary {key}, use --{key}s")
        if not isinstance(values, list) or not values:
            raise RefusedError(f"--sweep {key} needs a list of values, such as {key}=[1,2]")
    if "seed" in overrides:
        raise RefusedError("seeds are chosen with --seeds and --first-seed")
    for key in overrides | swept:
        if not any(FAMILIES[algo].reads(key) for algo in algos):
            raise RefusedError(f"{key} is not used by {' or '.join(algos)}")
    count = len(algos) * seeds * math.prod(map(len, swept.values()))
    if count > MOST_RUNS:
        raise RefusedError(f"that is {count:,} runs, and the limit is {MOST_RUNS:,}")


def _identify(request: Request) -> tuple[str, str | None]:
    """Give a configuration's folder, and the digest of its environment's code.

    Other settings, other defaults or other code give another folder, so that a finished run is
    never taken for a different one.
    """
    fitted, _ = prepared(request)
    encoder = fitted.config.network.encoder
    # Code is named as the user named it, so that a project may move.
    named = {
        key: value for key, value in settings_of(request.config).items() if key in CODE_SETTINGS
    }
    settings = as_json(settings_of(fitted.config) | named | {"seed": None})
    identity = [settings, fitted.env_code, encoder and code_digest([load(encoder)])]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{request.config.algo}-{digest[:10]}", fitted.env_code
