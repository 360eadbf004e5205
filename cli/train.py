"""Train an agent."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import clock
from ..core.presets import PRESETS
from .arguments import ACTORS_FLAG, BUDGET_FLAGS, add_setting_flags, add_wiring_flags, as_overrides
from .collector import lasting_imports

if TYPE_CHECKING:
    from ..core.loading import Request

FLAGS = {
    "algo": (
        "algo",
        "A",
        "apex (default), dqn, dueling-dqn, q-learning, reinforce or actor-critic",
    ),
    "seed": ("seed", "N", "seeds the whole run (default: 0)"),
    **BUDGET_FLAGS,
    **ACTORS_FLAG,
}


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    targets = f"{', '.join(PRESETS)}, a YAML file, a Gymnasium id or file.py:ClassOrFactory"
    parser.add_argument("target", metavar="TARGET", help=targets)
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="such as replay.capacity=1e6"
    )
    add_setting_flags(parser, FLAGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_request_arguments(parser)
    add_wiring_flags(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new folder in runs/")


def request_from(arguments: argparse.Namespace) -> "Request":
    from ..core.loading import load_request, parse_overrides

    flags = as_overrides(arguments, FLAGS)
    return load_request(arguments.target, parse_overrides(arguments.overrides + flags))


def run(arguments: argparse.Namespace) -> int:
    started = clock.now()
    request = request_from(arguments)
    with lasting_imports():
        from ..cluster.training import train

        if arguments.local:
            import torch  # noqa: F401

    outcome = train(request, arguments.out, arguments.local, arguments.address, started)
    return 128 + outcome.signal if outcome.signal else 0
