"""Whether this process is a Ray job, and so where its runs may live."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import RefusedError
from ...core.run_folder import RunFolder

REVIVAL = "rollick_revival"
"""In the metadata of a job that the keeper submitted."""


@dataclass(frozen=True)
class Job:
    id: str
    runtime_env: dict[str, Any]
    is_revival: bool


def current_job() -> Job | None:
    if not (text := os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")):
        return None
    job = json.loads(text)
    metadata = job["metadata"]
    return Job(metadata["job_submission_id"], job["runtime_env"], REVIVAL in metadata)


def runs_folder() -> Path:
    if configured := os.environ.get("ROLLICK_RUNS"):
        return Path(configured).expanduser().resolve()
    return (Path.home() / "rollick-runs").resolve() if current_job() else Path("runs")


def rays_folder() -> Path:
    return Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray").resolve()


def lasting(path: Path) -> Path:
    """A job's own folder is deleted after it, so there a relative path is in the runs folder."""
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
    """Its path within the runs folder, or else its whole path."""
    path, root = run.path.resolve(), runs_folder().resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def run_named(name: str) -> RunFolder:
    return RunFolder(runs_folder() / name)
