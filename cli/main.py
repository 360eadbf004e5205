"""Parses the command line, and turns errors into exit codes."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..core.errors import DiskFullError, RefusedError
from . import compare, evaluate, play, resume, train

_COMMANDS = {"train": train, "resume": resume, "eval": evaluate, "play": play, "compare": compare}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("rollick", description="Train, score and compare RL agents.")
    parser.add_argument("--version", action="version", version=f"rollick {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    if words and words[0] in _COMMANDS:  # only the command's own parser lets flags mix with words
        arguments = commands.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        arguments = parser.parse_args(words)
    sys.path.append(str(Path.cwd()))  # for `module:Id-v0`, as Ray's workers have it
    try:
        return int(arguments.command(arguments))
    except (RefusedError, DiskFullError) as error:
        print(f"rollick: {error}", file=sys.stderr)
        return 2 if isinstance(error, RefusedError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
