"""Compare finished runs, or train algorithms and settings on a target and compare those."""

import argparse
import re
from pathlib import Path

from ..core.errors import RefusedError
from .arguments import (
    BUDGET_FLAGS,
    SEED,
    add_setting_flags,
    as_overrides,
    output_path,
    whole_number,
)

_SWEEP_FLAGS = ("algos", "seeds", "first_seed", "sweep", "address", *BUDGET_FLAGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rollick compare (RUN... | TARGET [KEY=VALUE ...] [options]) [--out DIR]"
    parser.add_argument(
        "words", metavar="RUN... | TARGET", nargs="+", help="a folder stands for all the runs in it"
    )
    algos = "agents, file.py:Name, rllib-dqn or rllib-ppo (default: apex)"
    parser.add_argument("--algos", metavar="A,B", help=algos)
    parser.add_argument("--seeds", metavar="N", type=whole_number(1, 1000), help="default: 5")
    parser.add_argument("--first-seed", metavar="N", type=whole_number(*SEED), help="default: 0")
    parser.add_argument(
        "--sweep", metavar="KEY=LIST", action="append", help="such as n_step=[1,3]; may be repeated"
    )
    add_setting_flags(parser, BUDGET_FLAGS)
    parser.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster")
    parser.add_argument(
        "--out", metavar="DIR", type=output_path, help="default: runs/compare[-TARGET]"
    )


def run(arguments: argparse.Namespace) -> int:
    from ..cluster.hooks import run_hooks
    from ..core.config.presets import PRESETS

    first, runs = arguments.words[0], run_hooks().runs_folder()
    flags = [flag for flag in _SWEEP_FLAGS if getattr(arguments, flag) is not None]
    names_a_target = first.lower() in PRESETS and (flags or len(arguments.words) == 1)
    if names_a_target or not any(Path(word).is_dir() for word in arguments.words):
        out = arguments.out or runs / ("compare-" + re.sub(r"[^\w-]+", "-", first))
        paths = _train(arguments, out)
    elif flags:
        raise RefusedError(f"--{flags[0].replace('_', '-')} is for a TARGET, not for run folders")
    else:
        from ..core.storage.run_folder import find_runs

        out = arguments.out or runs / "compare"
        paths = [path for word in arguments.words for path in find_runs(Path(word))]
    from ..analysis.comparison import Comparison
    from ..analysis.report import as_text, claim_folder, write_report

    comparison = Comparison(paths)
    claim_folder(out)
    print(f"{as_text(comparison)}\nReport: {write_report(comparison, out)}")
    return 0


def _train(arguments: argparse.Namespace, out: Path) -> list[Path]:
    from ..cluster.sweeps import plan_sweep
    from ..core.config.loading import parse_overrides

    target, *words = arguments.words
    first_seed, algos = arguments.first_seed or 0, (arguments.algos or "").strip()
    runs = plan_sweep(
        target,
        parse_overrides(words + as_overrides(arguments, BUDGET_FLAGS)),
        list(filter(None, re.split(r"\s*,\s*" if ".py:" in algos else r"[\s,]+", algos))),
        range(first_seed, first_seed + (arguments.seeds or 5)),
        parse_overrides(arguments.sweep or []),
        out,
    )
    from ..analysis.report import check_folder, claim_folder

    check_folder(out)
    waiting = [run for run in runs if not run.is_finished]
    print(f"{len(runs)} runs: {len(runs) - len(waiting)} finished, {len(waiting)} to train.")
    if waiting:
        from ..cluster.tuning import finish_sweep

        finish_sweep(waiting, arguments.address, on_start=lambda: claim_folder(out))
    return [run.path for run in runs]
