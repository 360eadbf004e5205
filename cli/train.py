"""Train an agent."""

import argparse
import time
from pathlib import Path

from ..core.presets import PRESETS

_FLAGS = {
    "algo": ("algo", "A", "the algorithm (default: apex)"),
    "seed": ("seed", "N", "seeds the whole run (default: 0)"),
    "steps": ("steps", "N", "budget in agent steps, summed over actors"),
    "minutes": ("minutes", "M", "budget in minutes from now"),
    "actors": ("actors.count", "N", "rollout actors (default: fitted to the cores)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help=f"{', '.join(PRESETS)}, a YAML file or a Gymnasium id"
    )
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help="such as replay.capacity=1e6"
    )
    for flag, (_, metavar, text) in _FLAGS.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=text)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--local", action="store_true", help="run in one process, without Ray")
    where.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new folder in runs/")


def run(arguments: argparse.Namespace) -> int:
    started = time.time()
    from ..core.loading import load_request, parse_overrides

    flags = [
        f"{setting}={value}"
        for flag, (setting, _, _) in _FLAGS.items()
        if (value := getattr(arguments, flag)) is not None
    ]
    request = load_request(arguments.target, parse_overrides(arguments.overrides + flags))
    from ..cluster.training import train

    outcome = train(request, arguments.out, arguments.local, arguments.address, started)
    return 128 + outcome.signal if outcome.signal else 0
