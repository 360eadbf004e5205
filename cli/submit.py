"""Train on a Ray cluster, as a job, or resume a run there. With --search, tune there."""

import argparse
from pathlib import Path

from ..core.errors import RefusedError
from . import train, tune
from .arguments import add_job_server_flag, as_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_request_arguments(parser)
    tune.add_search_arguments(parser)
    parser.add_argument("--local", action="store_true", help="run in the job's own process")
    add_job_server_flag(parser)
    parser.add_argument(
        "--out", metavar="NAME", type=Path, help="the run's name in the cluster's runs folder"
    )
    parser.add_argument("--resume", action="store_true", help="TARGET is a run on the cluster")
    parser.add_argument("--follow", action="store_true", help="print the log until the run ends")
    for flags, metavar, text in (
        (["--pip"], "PACKAGE", "a requirement or a wheel file to install for this job"),
        (["--requirements", "-r"], "FILE", "a file of requirements to install for this job"),
        (["--exclude"], "PATTERN", "files or folders not to send with your environment"),
    ):
        parser.add_argument(*flags, metavar=metavar, action="append", default=[], help=text)


def run(arguments: argparse.Namespace) -> int:
    from ..cluster.service import remote_commands, submitting
    from ..cluster.service.paths import check_name
    from ..core.config.loading import parse_overrides

    overrides = arguments.overrides + as_overrides(arguments, train.FLAGS)
    flags = ["--local"] * arguments.local
    if arguments.search:
        if arguments.local or arguments.resume:
            raise RefusedError("a search takes no --local or --resume: submit it again to go on")
        flags += [f"--search={word}" for word in arguments.search]
    for flag in ("trials", "seeds"):
        if count := getattr(arguments, flag):
            if not arguments.search:
                raise RefusedError(f"--{flag} needs --search")
            flags.append(f"--{flag}={count}")
    if arguments.resume:
        for flag in ("out", "pip", "requirements", "exclude"):
            if getattr(arguments, flag):
                raise RefusedError(f"--{flag} is for a new run: a resumed one keeps what it had")
        parse_overrides(overrides)  # only the cluster knows the run's agent, and so its settings
        from ..cluster.jobs import JobServer

        server = JobServer(arguments.address)
        job_id = remote_commands.ask(server, "resume", arguments.target, overrides + flags)
        return submitting.follow(server, job_id, arguments.follow)

    if arguments.out:
        if not arguments.out.is_absolute():
            check_name(arguments.out)
        flags.append(f"--out={arguments.out}")
    packages = arguments.pip
    for path in arguments.requirements:
        packages += submitting.read_requirements(Path(path))
    with submitting.packed(arguments.target, overrides, packages, arguments.exclude) as submission:
        from ..cluster.jobs import JobServer
        from ..cluster.service.job_specs import launch, new_job_id

        command = "tune" if arguments.search else "train"
        server, job_id = JobServer(arguments.address), new_job_id(command)
        launch(server, job_id, [command, *submission.words, *flags], submission.runtime_env)
    return submitting.follow(server, job_id, arguments.follow)
