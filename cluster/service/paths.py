"""Finds out whether this process is a Ray job, and so where its runs may be stored."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import RefusedError
from ...core.storage.run_folder import RunFolder
from ...training.hooks import RunHooks
from ..addresses import JOB_VARIABLE, in_ray_job

RESUBMISSION = "rollick_revival"
"""This key is in the metadata of a job that the keeper submitted."""


@dataclass(frozen=True)
class Job:
    """Describes the Ray job that this process is."""

    id: str
    runtime_env: dict[str, Any]
    is_resubmission: bool


def current_job() -> Job | None:
    if not (text := os.environ.get(JOB_VARIABLE)):
        return None
    job = json.loads(text)
    metadata = job["metadata"]
    return Job(metadata["job_submission_id"], job["runtime_env"], RESUBMISSION in metadata)


def runs_folder() -> Path:
    if in_ray_job() and not os.environ.get("ROLLICK_RUNS"):
        return (Path.home() / "rollick-runs").resolve()
    return RunHooks().runs_folder()


def rays_folder() -> Path:
    return Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray").resolve()


def persistent_path(path: Path) -> Path:
    """Resolve a path. In a job, whose own folder is temporary, it starts at the runs folder."""
    if current_job() is None:
        return path
    root = runs_folder()
    if not path.is_absolute():
        check_name(path)
    place = (root / path).resolve()
    if place.is_relative_to(root) and place != root:
        return place
    temporary = place.is_relative_to(rays_folder()) or "runtime_resources" in place.parts
    if temporary or os.environ.get("ROLLICK_RUNS") or not path.is_absolute():
        raise RefusedError(f"{path} would not outlast this job: give a name, or a folder in {root}")
    return place


def check_name(name: Path) -> None:
    if not name.parts or any(part.startswith(".") for part in name.parts):
        raise RefusedError(f"{str(name)!r} cannot name a run: no part of it may start with a dot")


def name_of(run: RunFolder) -> str:
    """Give a run's path within the runs folder, or its absolute path if it is outside."""
    path, root = run.path.resolve(), runs_folder().resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def run_named(name: str) -> RunFolder:
    return RunFolder(runs_folder() / name)
