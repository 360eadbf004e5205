"""Gathers what a job needs from the user's machine."""

import importlib.util
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.errors import RefusedError
from ...core.user_code import file_of, import_root

MAX_BYTES = 100 * 2**20
_SKIPPED_NAMES = ("runs", "__pycache__", "node_modules")
_SKIPPED_FOLDER_MARKERS = ("run.json", "pyvenv.cfg", "conda-meta", "events.out.tfevents.")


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
