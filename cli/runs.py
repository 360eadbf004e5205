"""List the runs on a cluster, or in a folder."""

import argparse
import json
from pathlib import Path

from ..core.errors import RefusedError
from .arguments import add_job_server_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, nargs="?", help="on this machine, not the cluster"
    )
    add_job_server_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")


def run(arguments: argparse.Namespace) -> int:
    from ..cluster.service.listing import as_table, folder_rows

    if arguments.folder is None:
        from ..cluster.jobs import JobServer
        from ..cluster.service.remote_commands import ask

        rows = ask(JobServer(arguments.address), "runs")
    elif arguments.address or not arguments.folder.is_dir():
        raise RefusedError("give either --address, or a folder that exists on this machine")
    else:
        rows = folder_rows(arguments.folder)
    print(json.dumps(rows) if arguments.json else as_table(rows))
    return 0
