"""Runs a client's `runs`, `stop` and `--resume` on the cluster's head, each as a short job.

The job server is the only port that is open, and the only one that checks the token.
"""

import json
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.config.loading import suggest
from ...core.errors import RefusedError
from ...core.storage.run_folder import RunFolder
from ...core.storage.status import read_status
from .job_specs import JobSpec, load_job_spec, new_job_id, relaunch
from .ledger import LedgerDownError, open_ledger
from .listing import cluster_rows, scan
from .paths import name_of, persistent_path, runs_folder

if TYPE_CHECKING:
    from ..jobs import JobServer

_STOP_SECONDS = 300
_ANSWER = "\nrollick answers: "
_POLL_SECONDS = 0.1
_KEPT_SECONDS = 60  # a job that is deleted as soon as it ends reappears in Ray as failed


def stop_run(run: RunFolder) -> str:
    """Ask a run to stop, wait until it has saved, and give a message for the user."""
    status = read_status(run)
    if not (status.is_live or status.was_cut_short):
        return f"{run.path} is not running: it has {status.state}."
    run.stop_path.touch()
    deadline = time.monotonic() + _STOP_SECONDS
    while run.is_locked():
        if time.monotonic() > deadline:
            raise RefusedError(f"{run.path} was asked to stop, and has not in {_STOP_SECONDS} s")
        time.sleep(_POLL_SECONDS)
    status = read_status(run)
    if ledger := open_ledger():
        with suppress(LedgerDownError):
            ledger.set_status(name_of(run), status)
    return f"{run.path} has {status.state} at step {status.env_steps:,}."


def ask(server: "JobServer", command: str, *arguments: Any) -> Any:
    job_id, question = new_job_id("command"), json.dumps([command, *arguments])
    server.submit(job_id, shlex.join(["python", "-m", __name__, question]), {})
    while (state := server.state(job_id)) and not state.ended:
        time.sleep(_POLL_SECONDS)
    _, answered, text = server.log(job_id).partition(_ANSWER)
    server.delete_ended(job_id.rpartition("-")[0], _KEPT_SECONDS)
    if not answered:
        raise RefusedError(f"the cluster's head cannot run Rollick: {state and state.message}")
    answer = json.loads(text.partition("\n")[0])
    if "refused" in answer:
        raise RefusedError(answer["refused"])
    return answer["value"]


def _find(name: str) -> RunFolder:
    path = persistent_path(Path(name))
    if not (path / "run.json").exists():
        raise RefusedError(f"the cluster has no run {name!r}{suggest(name, scan(runs_folder()))}")
    return RunFolder.open(path)


def _resume(name: str, words: list[str]) -> str:
    from ..jobs import JobServer

    name, job_id = name_of(_find(name)), new_job_id("resume")
    relaunch(JobServer(None), job_id, load_job_spec(name) or JobSpec(name), words)
    return job_id


_COMMANDS: dict[str, Callable[..., Any]] = {
    "runs": cluster_rows,
    "stop": lambda name: stop_run(_find(name)),
    "resume": _resume,
}

if __name__ == "__main__":
    which, *given = json.loads(sys.argv[1])
    try:
        print(_ANSWER + json.dumps({"value": _COMMANDS[which](*given)}))
    except RefusedError as error:
        print(_ANSWER + json.dumps({"refused": str(error)}))
