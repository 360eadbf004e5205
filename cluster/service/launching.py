"""Starts `rollick` commands as Ray jobs."""

import secrets
import shlex
from collections.abc import Sequence
from typing import Any

from ..on_ray.jobs import JobServer
from .places import REVIVAL
from .tickets import Ticket

_SAVING_SECONDS = 120  # after `ray job stop`, which by default kills a job within 3


def new_job_id(purpose: str) -> str:
    return f"rollick-{purpose}-{secrets.token_hex(6)}"


def launch(
    server: JobServer,
    job_id: str,
    words: Sequence[str],
    runtime_env: dict[str, Any],
    **metadata: str,
) -> None:
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(_SAVING_SECONDS)} | runtime_env.get("env_vars", {})
    # Only `python` is sure to be that of the job's extra packages.
    command = shlex.join(["exec", "python", "-m", "rollick", *words])
    server.submit(job_id, command, runtime_env | {"env_vars": variables}, **metadata)


def relaunch(
    server: JobServer, job_id: str, ticket: Ticket, words: Sequence[str] = (), revival: bool = False
) -> None:
    """Resumes a run with the code and the packages that it had."""
    for uri, package in ticket.packages.items():
        server.upload(uri, package)
    # The last word on a setting counts, and a leading ./ keeps a name from being read as a flag.
    run = ticket.name if ticket.name.startswith("/") else f"./{ticket.name}"
    metadata = {REVIVAL: "yes"} if revival else {}
    launch(server, job_id, ["resume", run, *ticket.words, *words], ticket.runtime_env, **metadata)
