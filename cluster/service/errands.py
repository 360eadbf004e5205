"""What a client has done on the cluster's head, as a short job of its own.

The job server is the only port that is open, and the only one that checks the token.
"""

import json
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import RefusedError
from ...core.loading import suggest
from ...core.run_folder import RunFolder
from .listing import cluster_rows, scan
from .places import lasting, name_of, runs_folder
from .stopping import stop_run
from .tickets import Ticket, load_ticket

if TYPE_CHECKING:
    from ..on_ray.jobs import JobServer

_ANSWER = "\nrollick answers: "
_POLL_SECONDS = 0.1
_KEPT_SECONDS = 60  # Ray brings a job that is deleted at once back, as failed


def ask(server: "JobServer", errand: str, *arguments: Any) -> Any:
    from .launching import new_job_id

    job_id, question = new_job_id("errand"), json.dumps([errand, *arguments])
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
    path = lasting(Path(name))
    if not (path / "run.json").exists():
        raise RefusedError(f"the cluster has no run {name!r}{suggest(name, scan(runs_folder()))}")
    return RunFolder.open(path)


def _resume(name: str, words: list[str]) -> str:
    from ..on_ray.jobs import JobServer
    from .launching import new_job_id, relaunch

    name, job_id = name_of(_find(name)), new_job_id("resume")
    relaunch(JobServer(None), job_id, load_ticket(name) or Ticket(name), words)
    return job_id


_ERRANDS: dict[str, Callable[..., Any]] = {
    "runs": cluster_rows,
    "stop": lambda name: stop_run(_find(name)),
    "resume": _resume,
}

if __name__ == "__main__":
    which, *given = json.loads(sys.argv[1])
    try:
        print(_ANSWER + json.dumps({"value": _ERRANDS[which](*given)}))
    except RefusedError as error:
        print(_ANSWER + json.dumps({"refused": str(error)}))
