"""Reads and writes a run's folder. docs/runs.md describes the format."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal, Self

from ruamel.yaml import YAML

from ..config.loading import nest, read_settings
from ..config.references import found_near, with_files_moved
from ..config.settings import Settings
from ..errors import RefusedError
from ..types import Snapshot
from ..version import VERSION
from .array_files import DamagedPolicyError, checksum, read_policy, write_policy
from .checkpoints import CheckpointStore
from .files import replacing
from .folder_lock import LOCK_FILE, FolderLock, is_locked, locking
from .migrations import copy_in_checkpoint, upgraded_settings

FORMAT = 4

_FINISHED = ("solved", "steps", "minutes", "plateau", "callback")
_MAX_STAGES = 8
_MAX_NAME_BYTES = 255
_OWN_FOLDERS = ("checkpoints", "policies")
_MADE_BEFORE_RUN_JSON = {
    *_OWN_FOLDERS,
    LOCK_FILE,
    ".rayignore",
    "config.yaml",
    ".config.yaml.partial",
    ".run.json.partial",
}

PolicyName = Literal["best", "last"] | int
"""A number names a stage: the policy as it was after that many steps."""


def check_usable(path: Path) -> None:
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in path.parts):
        raise RefusedError(f"cannot create {path}: a name has at most {_MAX_NAME_BYTES} bytes")
    if path.exists() and (not path.is_dir() or not _is_free(path)):
        raise RefusedError(f"{path} is already in use; choose another --out")
    parent = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise RefusedError(f"cannot create {path}: {parent} is not a writable folder")


def _is_free(folder: Path) -> bool:
    """Say whether a folder is empty, or holds only what a `train` killed at its start left."""
    names = {str(path.relative_to(folder)) for path in islice(folder.rglob("*"), 100)}
    is_ours = names & {LOCK_FILE, ".rayignore"} or "config.yaml" not in names
    return bool(is_ours) and names <= _MADE_BEFORE_RUN_JSON


def runs_below(folder: Path) -> list[Path]:
    """Give the runs at or below a folder, leaving out those in hidden folders."""
    runs = []
    for parent, folders, files in os.walk(folder):
        if "run.json" in files:
            runs.append(Path(parent))
        skipped = _OWN_FOLDERS if "run.json" in files else ()
        folders[:] = [name for name in folders if name[0] != "." and name not in skipped]
    return sorted(runs)


def find_runs(folder: Path) -> list[Path]:
    if not (runs := runs_below(folder)):
        raise RefusedError(f"{folder} is not a run folder, and holds none")
    return runs


class RunFolder:
    """Reads and writes one run's files. Only the holder of `locked` may write to a live run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: FolderLock | None = None

    @property
    def root(self) -> Path:
        """Give the path of the run's files. For the lock's holder, it follows a rename."""
        return self._lock.anchor if self._lock else self.path

    @property
    def stop_path(self) -> Path:
        """Give the path of the file whose existence tells the run to stop."""
        return self.root / ".stop"

    @classmethod
    def create(cls, path: Path, settings: Settings) -> Self:
        check_usable(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RefusedError(f"cannot create {path}: {error.strerror}") from error
        run = cls(path)
        with run.locked():
            check_usable(path)  # of two racing runs, only one gets past this
            (path / ".rayignore").write_text("*\n")  # so that no `ray job submit` uploads a run
            run.write_settings(settings)
        return run

    @classmethod
    def create_under(cls, parent: Path, name: str, settings: Settings) -> Self:
        """Create a run in a new folder, named after `name` and the time."""
        stem = re.sub(r"[^\w-]+", "-", name) + time.strftime("-%Y%m%d-%H%M%S")
        for attempt in count(1):
            path = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                continue
            except OSError as error:
                raise RefusedError(f"cannot create {path}: {error.strerror}") from error
        return cls.create(path, settings)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            found = int(json.loads((path / "run.json").read_bytes())["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if path.is_dir() and (path / LOCK_FILE).exists() and _is_free(path):
                raise RefusedError(
                    f"{path} holds no run yet: its `train` was cut off at once. Train into it again"
                ) from error
            raise RefusedError(f"{path} is not a run folder: no readable run.json") from error
        if found > FORMAT:
            raise RefusedError(f"{path} has format {found}; this Rollick reads up to {FORMAT}")
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with locking(self.path) as self._lock:
            try:
                for folder in _OWN_FOLDERS:  # copying a run may have dropped an empty folder
                    (self.root / folder).mkdir(exist_ok=True)
                yield
            finally:
                self._lock = None

    def is_locked(self) -> bool:
        return is_locked(self.path)

    def check_in_place(self) -> None:
        """Raise if the folder was deleted or moved since it was locked."""
        if self._lock:
            self._lock.check_in_place()

    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints", lambda: self.root / "checkpoints")

    def settings(self) -> Settings:
        """Read the settings. User code that has moved is looked for in the current folder."""
        settings = upgraded_settings(read_settings(self.path / "config.yaml"))
        return with_files_moved(settings, partial(found_near, Path.cwd()))

    def write_settings(self, settings: Settings) -> None:
        with replacing(self.root / "config.yaml") as file:
            YAML().dump(nest(settings), file)
        self.write_json("run.json", {"format": FORMAT, "rollick": VERSION})

    def rewind(self, env_steps: int) -> None:
        """Delete the summary and any later stages, because training resumes from `env_steps`."""
        (self.root / "summary.json").unlink(missing_ok=True)
        for stage in self.stages():
            if stage > env_steps:
                self._policy_path(stage).unlink()

    def save_policy(self, name: PolicyName, snapshot: Snapshot) -> None:
        write_policy(self._policy_path(name), snapshot)

    def set_best_aside(self, env_steps: int) -> None:
        """Keep a copy of the best policy, before one for a changed task takes its place."""
        best = self._policy_path("best")
        if best.exists() and not (copy := best.with_stem(f"best-until-{env_steps}")).exists():
            with best.open("rb") as source, replacing(copy) as target:
                shutil.copyfileobj(source, target)

    def save_stage(self, env_steps: int, snapshot: Snapshot) -> None:
        """Save a stage. If there are then too many, delete the one with the closest neighbours."""
        self.save_policy(env_steps, snapshot)
        if len(stages := self.stages()) > _MAX_STAGES:
            crowded = min(range(1, len(stages) - 1), key=lambda i: stages[i + 1] - stages[i - 1])
            self._policy_path(stages[crowded]).unlink()

    def stages(self) -> list[int]:
        names = (path.stem for path in (self.root / "policies").glob("*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def load_policy(self, name: PolicyName) -> Snapshot:
        path = self._policy_path(name)
        try:
            policy, verified = read_policy(path)
            if not verified and (state := self.checkpoints().newest_state()):
                copy = copy_in_checkpoint(state, name, policy.version, bool(self.summary()))
                if copy and checksum(copy) != checksum(policy.online):
                    raise DamagedPolicyError("it differs from the checkpoint's copy")
        except OSError as error:
            raise RefusedError(f"cannot read the policy {path}: {error}") from error
        except DamagedPolicyError as error:
            remedy = "" if isinstance(name, int) else ". `rollick resume` writes it again"
            raise RefusedError(f"the policy {path} is damaged: {error}{remedy}") from error
        return policy

    @property
    def is_finished(self) -> bool:
        return (self.summary() or {}).get("stop_reason") in _FINISHED

    def summary(self) -> dict[str, Any] | None:
        """Read the summary, or give None if the run is still going or was killed."""
        path = self.path / "summary.json"
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise RefusedError(f"{path} is damaged: {error}") from error

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write_json("summary.json", summary)

    def write_json(self, name: str, value: dict[str, Any]) -> None:
        with replacing(self.root / name) as file:
            file.write((json.dumps(value, indent=2) + "\n").encode())

    def _policy_path(self, name: PolicyName) -> Path:
        return self.root / "policies" / f"{name}.safetensors"
