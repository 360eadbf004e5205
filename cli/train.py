"""Train an agent."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import clock
from ..core.config.presets import PRESETS
from .arguments import (
    ACTORS_FLAG,
    BUDGET_FLAGS,
    add_backend_flags,
    add_setting_flags,
    as_overrides,
    permanent_imports,
)

if TYPE_CHECKING:
    from ..training.requests import Request

_ALGOS = (
    "apex, ppo, sac, r2d2, dqn, dueling-dqn, q-learning, reinforce, actor-critic or file.py:Name "
    "(default: apex for discrete actions, and otherwise ppo or sac)"
)
FLAGS = {
    "algo": ("algo", "A", _ALGOS),
    "seed": ("seed", "N", "seeds the whole run (default: 0)"),
    "init": ("init", "RUN", "start from this run's best policy"),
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
    add_backend_flags(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new folder in runs/")


def request_from(arguments: argparse.Namespace) -> "Request":
    from ..core.config.loading import parse_overrides
    from ..training.requests import load_request

    flags = as_overrides(arguments, FLAGS)
    return load_request(arguments.target, parse_overrides(arguments.overrides + flags))


def run(arguments: argparse.Namespace) -> int:
    started = clock.now()
    with permanent_imports():
        from ..cluster.launch import train

    request = request_from(arguments)
    outcome = train(request, arguments.out, arguments.local, arguments.address, started)
    return 128 + outcome.signal if outcome.signal else 0
