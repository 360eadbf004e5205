"""Parses the command line, and turns errors into exit codes."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import DiskFullError, FolderLostError, RefusedError
from ..core.version import VERSION
from . import (
    compare,
    config,
    evaluate,
    export,
    play,
    resume,
    runs,
    serve,
    stop,
    submit,
    train,
    tune,
)

_COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "play": play,
    "export": export,
    "config": config,
    "compare": compare,
    "tune": tune,
    "submit": submit,
    "runs": runs,
    "stop": stop,
    "serve": serve,
}


def main(argv: Sequence[str] | None = None) -> int:
    sys.path.append(str(Path.cwd()))  # `module:Id-v0` then imports as it does in Ray's workers
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        code = int(arguments.command(arguments))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails
        return 128 + signal.SIGPIPE
    except (RefusedError, DiskFullError, FolderLostError) as error:
        print(f"rollick: {error}", file=sys.stderr)
        return 2 if isinstance(error, RefusedError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("rollick", description="Train, score and compare RL agents.")
    parser.add_argument("--version", action="version", version=f"rollick {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    if not words or words[0] not in _COMMANDS:
        return parser.parse_args(words)
    if words[0] == "serve" and "--" in words:  # the words after it are another program's
        ours, theirs = words[: words.index("--")], words[words.index("--") + 1 :]
        return argparse.Namespace(**vars(parser.parse_args(ours)) | {"words": theirs})
    # Only the command's own parser lets flags mix with words.
    return commands.choices[words[0]].parse_intermixed_args(words[1:])
