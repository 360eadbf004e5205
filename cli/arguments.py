"""Defines the arguments and helpers that several commands share."""

import argparse
import gc
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import RefusedError

SEED = (0, 2**64 - 1)
BUDGET_FLAGS = {
    "steps": ("steps", "N", "budget in agent steps, summed over actors"),
    "minutes": ("minutes", "M", "budget in minutes"),
}
ACTORS_FLAG = {"actors": ("actors.count", "N", "rollout actors")}

SettingFlags = dict[str, tuple[str, str, str]]
"""Maps each flag to the setting that it stands for, its placeholder and its help."""


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"should be a whole number from {low} to {high:,}")
        return int(text)

    return parse


def add_setting_flags(parser: argparse.ArgumentParser, flags: SettingFlags) -> None:
    for flag, (_, metavar, text) in flags.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=text)


def add_backend_flags(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--local", action="store_true", help="run in one process, without Ray")
    where.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster")


def add_job_server_flag(parser: argparse.ArgumentParser) -> None:
    default = "$RAY_API_SERVER_ADDRESS, $RAY_ADDRESS or http://127.0.0.1:8265"
    parser.add_argument("--address", metavar="JOB_SERVER", help=f"default: {default}")


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=output_path, help="a run folder")
    parser.add_argument("--last", action="store_true", help="the newest policy, not the best")


def add_env_overrides(parser: argparse.ArgumentParser) -> None:
    text = "env.kwargs.NAME or env.wrappers, for this command only"
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[], help=text)


def check_target_file(to: Path, *suffixes: str) -> None:
    if to.suffix.lower() not in suffixes:
        raise RefusedError(f"--to {to} should end in {' or '.join(suffixes)}")
    if not to.parent.is_dir() or to.is_dir():
        raise RefusedError(f"--to {to} should name a file in a folder that exists")


def output_path(text: str) -> Path:
    from ..cluster.hooks import run_hooks

    return run_hooks().resolve(Path(text))


def as_overrides(arguments: argparse.Namespace, flags: SettingFlags) -> list[str]:
    given = {setting: getattr(arguments, flag) for flag, (setting, _, _) in flags.items()}
    if given.get("init") is not None:  # a path is text, whatever YAML would make of it
        given["init"] = json.dumps(given["init"], ensure_ascii=False)
    return [f"{setting}={value}" for setting, value in given.items() if value is not None]


@contextmanager
def permanent_imports() -> Iterator[None]:
    """Hide the libraries' objects from the garbage collector, for a quicker start and exit.

    Do not import a user's code inside, since a file that it left open might never be flushed.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
