"""Gathers what a job needs from the user's machine, and follows the job's log."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from ...core.config.loading import is_settings_file, parse_overrides
from ...core.config.references import references, with_files_moved
from ...core.errors import RefusedError
from ...core.user_code import file_of, import_root
from ...training.messages import RUN_FOLDER
from ...training.requests import Request, load_request, prepared

if TYPE_CHECKING:
    from ..jobs import JobServer

_POLL_SECONDS = 0.5
_OURS = "_rollick"  # this subfolder of the job's holds the settings file and any wheels
MAX_BYTES = 100 * 2**20
_SKIPPED_NAMES = ("runs", "__pycache__", "node_modules")
_SKIPPED_FOLDER_MARKERS = ("run.json", "pyvenv.cfg", "conda-meta", "events.out.tfevents.")


@dataclass(frozen=True)
class Submission:
    """Holds the arguments of `rollick train` and the runtime environment for one job."""

    words: list[str]
    runtime_env: dict[str, Any]


@contextmanager
def packed(
    target: str, overrides: list[str], packages: Sequence[str], excluded: Sequence[str]
) -> Iterator[Submission]:
    """Check the run as far as this machine can, then gather its files in a temporary folder."""
    request = load_request(target, parse_overrides(overrides))
    _check(request)
    with tempfile.TemporaryDirectory() as staging:
        folder, runtime_env = Path(staging), dict[str, Any]()
        if sources := [path for code in references(request.given) if (path := source_of(code))]:
            project = project_of(sources)
            count, size = copy_project(project, folder, excluded)
            if left := [p for p in sources if not (folder / p.relative_to(project)).exists()]:
                raise RefusedError(f"{left[0]} is hidden, excluded or among runs, and is not sent")
            print(f"Sending {count:,} files ({size / 1024:,.0f} KiB) from {project}")
            shipped = with_files_moved(request.given, lambda p: p.resolve().relative_to(project))
            moved = {key: value for key, value in shipped.items() if value != request.given[key]}
            overrides = overrides + [f"{key}={json.dumps(value)}" for key, value in moved.items()]
            if roots := {import_root(path) for path in sources} - {project, *project.parents}:
                inside = sorted(str(root.relative_to(project)) for root in roots)
                runtime_env["env_vars"] = {"PYTHONPATH": os.pathsep.join(inside)}
        if is_settings_file(target):
            target = _enclose(Path(target), folder)
        if packages:
            runtime_env["pip"] = [_requirement(package, folder) for package in packages]
        if any(folder.iterdir()):
            runtime_env["working_dir"] = staging
        yield Submission([target, *overrides], runtime_env)


def read_requirements(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise RefusedError(f"cannot read {path}: {error}") from error
    return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def follow(server: "JobServer", job_id: str, to_the_end: bool) -> int:
    """Print the job's log until its run has a folder, or to its end, and give the exit code."""
    print(f"Submitted job {job_id}", flush=True)
    shown = 0
    while True:
        state = server.state(job_id)
        log = server.log(job_id).partition(f"Running entrypoint for job {job_id}")[2]
        log = log.partition("\n")[2]  # the first line is the command
        ended = state is None or state.ended
        # Until the run has a folder, what the job says may be a refusal, for standard error.
        whole = log.rfind("\n") + 1 if RUN_FOLDER in log else 0
        lines = log[shown:] if ended else log[shown:whole]
        shown += len(lines)
        refused = state is not None and state.exit_code == 2
        print(lines, end="", flush=True, file=sys.stderr if refused else sys.stdout)
        if ended and (to_the_end or RUN_FOLDER not in log):
            if state and state.exit_code is not None and state.exit_code >= 0:
                return state.exit_code
            reason = state.message if state else "the cluster has forgotten it"
            print(f"The job ended: {reason}\n`rollick runs` shows its run.", file=sys.stderr)
            return 1
        if not to_the_end and RUN_FOLDER in log[:shown]:
            return 0
        time.sleep(_POLL_SECONDS)


def _check(request: Request) -> None:
    if request.config.init:  # that run is on the cluster
        return
    try:
        prepared(request)
    except RefusedError as error:
        missing = ModuleNotFoundError | gymnasium.error.DependencyNotInstalled
        if not isinstance(error.__cause__, missing):  # the cluster may well have that package
            raise


def _requirement(package: str, folder: Path) -> str:
    if not package.lower().endswith(".whl") or "://" in package:
        return package
    if not Path(package).is_file():
        raise RefusedError(f"cannot read {package}: there is no such file")
    return "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/" + _enclose(Path(package), folder)


def _enclose(path: Path, folder: Path) -> str:
    (folder / _OURS).mkdir(exist_ok=True)
    shutil.copy(path, folder / _OURS / path.name)
    return f"{_OURS}/{path.name}"


def source_of(reference: str) -> Path | None:
    """Give the file behind a reference to code, or None for an id or an installed module."""
    if path := file_of(reference):
        return path.resolve()
    package = reference.rpartition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None or package == __name__.partition(".")[0]:
        return None
    folders = spec.submodule_search_locations
    path = Path(next(iter(folders)) if folders else spec.origin or "")
    installed = {"site-packages", "dist-packages"} & set(path.parts) or not path.is_absolute()
    return None if installed else path.resolve()


def project_of(sources: Sequence[Path]) -> Path:
    """Choose the folder to send: the current one if the code is in it, or else the code's own."""
    here = Path.cwd().resolve()
    if all(source.is_relative_to(here) for source in sources) and here not in _too_wide():
        return here
    return Path(os.path.commonpath([import_root(source) for source in sources]))


def copy_project(project: Path, to: Path, excluded: Sequence[str]) -> tuple[int, int]:
    """Copy the project's files, and give their number and their size in bytes."""
    sizes: dict[Path, int] = {}
    total = 0
    for path in _wanted_files(project, excluded):
        sizes[path] = path.stat().st_size
        if (total := total + sizes[path]) > MAX_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise RefusedError(
                f"{project} holds more than the {MAX_BYTES // 2**20} MiB that a job may take, "
                f"such as {largest.relative_to(project)}. Leave files out with --exclude"
            )
    for path in sizes:
        (to / path.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, to / path.relative_to(project))
    return len(sizes), total


def _wanted_files(project: Path, excluded: Sequence[str]) -> Iterator[Path]:
    """List the files, without runs, Python environments or hidden files, which may be secrets."""

    def wanted(path: Path) -> bool:
        unwanted = path.name.startswith(".") or path.name in _SKIPPED_NAMES
        return not unwanted and not any(map(path.relative_to(project).match, excluded))

    for parent, folders, files in os.walk(project):
        folder, names = Path(parent), (*folders, *files)
        if folder != project and any(name.startswith(_SKIPPED_FOLDER_MARKERS) for name in names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if wanted(folder / name)]
        yield from (folder / n for n in files if wanted(folder / n) and (folder / n).is_file())


def _too_wide() -> set[Path]:
    home = Path.home().resolve()
    return {home, *home.parents}
