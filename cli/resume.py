"""Carry a run on from its last checkpoint, or extend it."""

import argparse
from pathlib import Path

from ..core import clock
from .arguments import ACTORS_FLAG, BUDGET_FLAGS, add_setting_flags, add_wiring_flags, as_overrides

_FLAGS = BUDGET_FLAGS | ACTORS_FLAG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings to change"
    )
    add_setting_flags(parser, _FLAGS)
    add_wiring_flags(parser)
    parser.epilog = "--steps is the run's total. --minutes counts from this command's start."


def run(arguments: argparse.Namespace) -> int:
    started = clock.now()
    from ..core.loading import parse_overrides

    overrides = parse_overrides(arguments.overrides + as_overrides(arguments, _FLAGS))
    from ..cluster.training import resume

    outcome = resume(arguments.run, overrides, arguments.local, arguments.address, started)
    return 128 + outcome.signal if outcome.signal else 0
