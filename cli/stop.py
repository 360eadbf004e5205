"""Have a run save and stop."""

import argparse
from pathlib import Path

from .arguments import add_job_server_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="its name on the cluster, or the folder of a live run here"
    )
    add_job_server_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from ..cluster.service.remote_commands import stop_run
    from ..core.storage.run_folder import RunFolder

    here = RunFolder(Path(arguments.run))
    if not arguments.address and here.is_locked():
        print(stop_run(here))
    else:
        from ..cluster.jobs import JobServer
        from ..cluster.service.remote_commands import ask

        print(ask(JobServer(arguments.address), "stop", arguments.run))
    return 0
