"""Carry a run on from its last checkpoint, or extend it."""

import argparse
from pathlib import Path

from ..core import clock
from .arguments import (
    ACTORS_FLAG,
    BUDGET_FLAGS,
    add_backend_flags,
    add_setting_flags,
    as_overrides,
    permanent_imports,
)

_FLAGS = BUDGET_FLAGS | ACTORS_FLAG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="settings to change"
    )
    add_setting_flags(parser, _FLAGS)
    add_backend_flags(parser)
    parser.epilog = "--steps is the run's total. --minutes counts from this command's start."


def run(arguments: argparse.Namespace) -> int:
    started = clock.now()
    from ..core.config.loading import parse_overrides

    overrides = parse_overrides(arguments.overrides + as_overrides(arguments, _FLAGS))
    with permanent_imports():
        from ..cluster.launch import resume

    outcome = resume(arguments.run, overrides, arguments.local, arguments.address, started)
    return 128 + outcome.signal if outcome.signal else 0
