"""Submits `rollick` commands as Ray jobs, and keeps what it takes to submit a run again.

Job specs are kept beside the runs, not in them. A job's variables may hold its owner's secrets, and
a run folder that someone copies in must not bring code with it.
"""

import hashlib
import json
import secrets
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.storage.files import replacing
from .paths import RESUBMISSION, run_named, runs_folder

if TYPE_CHECKING:
    from ..jobs import JobServer


_STORED_AS = {"resubmissions": "revivals", "resubmitted_at": "revived_at"}  # disk has older names
_SAVING_SECONDS = 120  # by default, `ray job stop` would kill a job after 3 seconds


@dataclass(frozen=True)
class JobSpec:
    """Holds the code, the packages and the options of the job for the run called `name`."""

    name: str
    job_id: str | None = None
    """Names the last job that drove the run, or that was submitted to drive it."""
    runtime_env: dict[str, Any] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    """Holds the arguments for `rollick resume` that continue the run as it was requested."""
    begun: bool = True
    """If true, the job `job_id` has started to drive the run."""
    resubmissions: int = 0
    """The keeper has resubmitted the run this many times in a row."""
    resubmitted_at: float = 0.0
    """The run had trained for this many seconds when it was last resubmitted."""

    @property
    def packages(self) -> dict[str, Path]:
        """Give the path of each upload's copy, by URI. Ray deletes the uploads when a job ends."""
        uris = [self.runtime_env.get("working_dir", ""), *self.runtime_env.get("py_modules", ())]
        uploads = (uri for uri in uris if uri.startswith("gcs://"))
        return {uri: _folder(self.name) / Path(uri).name for uri in uploads}


def load_job_spec(name: str) -> JobSpec | None:
    path = _folder(name) / "ticket.json"
    if not path.exists():
        return None
    names = {stored: name for name, stored in _STORED_AS.items()}
    return JobSpec(**{names.get(key, key): x for key, x in json.loads(path.read_bytes()).items()})


def save_job_spec(job_spec: JobSpec) -> None:
    """Save a job spec and copies of its uploads. The caller must hold the run's lock."""
    folder = _folder(job_spec.name)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    for uri, path in job_spec.packages.items():
        if not path.exists():
            from ..internals import uploaded_package

            with replacing(path) as file:
                file.write(uploaded_package(uri))
    with replacing(folder / "ticket.json") as file:
        stored = {_STORED_AS.get(key, key): x for key, x in asdict(job_spec).items()}
        file.write(json.dumps(stored).encode())
    for path in set(folder.iterdir()) - {folder / "ticket.json", *job_spec.packages.values()}:
        path.unlink()


def discard_orphans() -> None:
    """Delete the job specs of runs that have been deleted."""
    for path in (runs_folder() / ".jobs").glob("*/ticket.json"):
        if not run_named(json.loads(path.read_bytes())["name"]).path.exists():
            shutil.rmtree(path.parent)


def _folder(name: str) -> Path:
    return runs_folder() / ".jobs" / hashlib.sha256(name.encode()).hexdigest()[:32]


def new_job_id(purpose: str) -> str:
    return f"rollick-{purpose}-{secrets.token_hex(6)}"


def launch(
    server: "JobServer",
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
    server: "JobServer",
    job_id: str,
    job_spec: JobSpec,
    words: Sequence[str] = (),
    resubmission: bool = False,
) -> None:
    """Submit a job that resumes a run with the code and the packages that it had."""
    for uri, package in job_spec.packages.items():
        server.upload(uri, package)
    # A setting's last value wins, and a leading ./ keeps a name from being read as a flag.
    run = job_spec.name if job_spec.name.startswith("/") else f"./{job_spec.name}"
    metadata = {RESUBMISSION: "yes"} if resubmission else {}
    command = ["resume", run, *job_spec.words, *words]
    launch(server, job_id, command, job_spec.runtime_env, **metadata)
