"""Print the settings that `train` would use, as a YAML file to start from."""

import argparse
import sys
from contextlib import redirect_stdout

from . import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_request_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..core.config.loading import commented_yaml

    request = train.request_from(arguments)
    from ..training.requests import prepared

    with redirect_stdout(sys.stderr):  # an environment may print
        config = prepared(request)[0].config
    print(commented_yaml(config), end="")
    return 0
