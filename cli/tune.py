"""Search for better settings, check them on fresh seeds, and write them as a YAML file."""

import argparse
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import RefusedError
from . import train
from .arguments import as_overrides, output_path, whole_number

if TYPE_CHECKING:
    from ..cluster.search import Search
    from ..core.config.settings import Settings

_MAX_TRIALS = 10_000  # a trial's seed is its number, and the fresh seeds start here


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    ranges = "LOW..HIGH or a list, such as gamma=0.9..0.999; may be repeated"
    parser.add_argument("--search", metavar="KEY=RANGE", action="append", default=[], help=ranges)
    trials, seeds = whole_number(1, _MAX_TRIALS), whole_number(1, 1000)
    parser.add_argument("--trials", metavar="N", type=trials, help="default: 20")
    parser.add_argument("--seeds", metavar="N", type=seeds, help="to check the winner (default: 3)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_request_arguments(parser)
    add_search_arguments(parser)
    parser.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster")
    parser.add_argument("--out", metavar="DIR", type=output_path, help="default: runs/tune-TARGET")


def run(arguments: argparse.Namespace) -> int:
    from ..analysis.report import check_folder, claim_folder
    from ..cluster.hooks import run_hooks
    from ..cluster.search import Search, SearchTrial, as_words
    from ..cluster.sweeps import plan_sweep
    from ..core.config.loading import parse_overrides
    from ..training.messages import RUN_FOLDER

    target, hooks = arguments.target, run_hooks()
    out = arguments.out or hooks.runs_folder() / ("tune-" + re.sub(r"[^\w-]+", "-", target))
    given = parse_overrides(arguments.overrides + as_overrides(arguments, train.FLAGS))
    if "seed" in given:
        raise RefusedError("tune chooses the seeds itself")
    (base,) = plan_sweep(target, given, [], range(1), {}, out)
    search = Search.of(base, parse_overrides(arguments.search), out)
    check_folder(out)
    from ..cluster.tuning import finish_sweep

    trials = [SearchTrial(search, number) for number in range(arguments.trials or 20)]
    waiting = [trial for trial in trials if not trial.is_finished]
    print(f"{RUN_FOLDER}{out}\n{len(trials)} trials: {len(waiting)} to train.", flush=True)
    finish_sweep(waiting, arguments.address, on_start=lambda: claim_folder(out))
    best, results = search.settings_for(search.winner()), search.results().values()
    stopped = sum(result.state == "stopped early" for result in results)
    steps = sum(result.steps for result in results)
    print(f"The trials took {steps:,} steps, and {stopped} were stopped early.")
    print(f"The best had {as_words(best)}.", flush=True)
    holds = _check_on_fresh_seeds(arguments, given, best, out)
    _write(search, target, given | (best if holds else {}), out / "best.yaml")
    return 0


def _check_on_fresh_seeds(
    arguments: argparse.Namespace, given: "Settings", best: "Settings", out: Path
) -> bool:
    """Say whether the best trial's settings still do better than those without the search."""
    from ..analysis.comparison import Comparison
    from ..analysis.report import as_text, write_report
    from ..cluster.search import mean_worth
    from ..cluster.sweeps import plan_sweep
    from ..cluster.tuning import finish_sweep

    seeds = range(_MAX_TRIALS, _MAX_TRIALS + (arguments.seeds or 3))
    usual, tuned = (plan_sweep(arguments.target, given | x, [], seeds, {}, out) for x in ({}, best))
    runs = {run.path: run for run in usual + tuned}  # the best may be the defaults themselves
    print("Checking that against the defaults, on fresh seeds.", flush=True)
    finish_sweep([run for run in runs.values() if not run.is_finished], arguments.address)
    comparison = Comparison(list(runs))
    print(f"{as_text(comparison)}\nReport: {write_report(comparison, out)}")
    holds = mean_worth(tuned) > mean_worth(usual)
    print("The search's settings did better." if holds else "They did no better than the defaults.")
    return holds


def _write(search: "Search", target: str, overrides: "Settings", path: Path) -> None:
    from ruamel.yaml import YAML

    from ..cluster.hooks import run_hooks
    from ..core.config.loading import as_plain, nest, read_target
    from ..core.config.references import with_files_moved
    from ..core.storage.files import writing_output

    _, preset_id, written = read_target(target)
    settings = {"env.id": preset_id}
    settings |= written | overrides | {"algo": search.base.settings["algo"]}
    if not run_hooks().in_job:  # a job's own folder is temporary
        settings = with_files_moved(settings, Path.resolve)
    with writing_output(path) as file:
        YAML().dump(nest(as_plain(settings)), file)
    print(f"Train with it: rollick train {shlex.quote(str(path))}")
