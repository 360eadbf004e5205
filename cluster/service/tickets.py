"""What it takes to submit a run again: its job's code, packages and options.

These are kept beside the runs, not in them. A job's variables may hold its owner's secrets, and a
run folder that someone copies in must not bring code with it.
"""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...core.files import replacing
from .places import run_named, runs_folder


@dataclass(frozen=True)
class Ticket:
    name: str
    """The run's."""
    job_id: str | None = None
    """The last job that drove it, or was submitted to."""
    runtime_env: dict[str, Any] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    """For `rollick resume`, so that the run goes on as it was asked for."""
    begun: bool = True
    """Whether that job has taken the run up."""
    revivals: int = 0
    """By the keeper, in a row."""
    revived_at: float = 0.0
    """In seconds of training."""

    @property
    def packages(self) -> dict[str, Path]:
        """Ray deletes a job's uploads when it ends. These are the copies, by URI."""
        uris = [self.runtime_env.get("working_dir", ""), *self.runtime_env.get("py_modules", ())]
        uploads = (uri for uri in uris if uri.startswith("gcs://"))
        return {uri: _folder(self.name) / Path(uri).name for uri in uploads}


def load_ticket(name: str) -> Ticket | None:
    path = _folder(name) / "ticket.json"
    return Ticket(**json.loads(path.read_bytes())) if path.exists() else None


def save_ticket(ticket: Ticket) -> None:
    """For the holder of the run's lock."""
    folder = _folder(ticket.name)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    for uri, path in ticket.packages.items():
        if not path.exists():
            from ..on_ray.internals import uploaded_package

            with replacing(path) as file:
                file.write(uploaded_package(uri))
    with replacing(folder / "ticket.json") as file:
        file.write(json.dumps(asdict(ticket)).encode())
    for path in set(folder.iterdir()) - {folder / "ticket.json", *ticket.packages.values()}:
        path.unlink()


def discard_orphans() -> None:
    """Those of runs that have been deleted."""
    for path in (runs_folder() / ".jobs").glob("*/ticket.json"):
        if not run_named(json.loads(path.read_bytes())["name"]).path.exists():
            shutil.rmtree(path.parent)


def _folder(name: str) -> Path:
    return runs_folder() / ".jobs" / hashlib.sha256(name.encode()).hexdigest()[:32]
