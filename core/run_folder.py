"""A run on disk. docs/runs.md describes the format."""

import errno
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import safetensors
import safetensors.numpy
from ruamel.yaml import YAML

from .config import Config
from .errors import RefusedError
from .files import replacing
from .loading import nest, read_settings, restore_config, settings_of
from .presets import Settings
from .references import found_near, with_files_moved
from .types import Snapshot
from .version import VERSION

FORMAT = 3

ADDED_SETTINGS: Settings = {
    # In format 2
    "env.wrappers": [],
    "env.action_masks": False,
    "env.flatten": True,
    "network.encoder": None,
    "network.scaling": False,
    "eval.least_steps": 0,
    # In format 3
    "env.screen_size": 84,
    "network.convolutions": None,
}
"""A run without them was trained as if it had these values."""

_MOST_STAGES = 8
_LONGEST_NAME_BYTES = 255
_OWN_FOLDERS = ("checkpoints", "policies")

PolicyName = Literal["best", "last"] | int
"""A number names a stage: the policy as it was after that many steps."""


def check_usable(path: Path) -> None:
    if any(len(os.fsencode(part)) > _LONGEST_NAME_BYTES for part in path.parts):
        raise RefusedError(f"cannot create {path}: a name has at most {_LONGEST_NAME_BYTES} bytes")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise RefusedError(f"{path} is already in use; choose another --out")
    parent = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise RefusedError(f"cannot create {path}: {parent} is not a writable folder")


def runs_below(folder: Path) -> list[Path]:
    """The folder itself if it is a run, or the runs below it that are not hidden."""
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
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log_path = path / "train.log"
        self.checkpoints_path = path / "checkpoints"
        self.stop_path = path / ".stop"
        """While it exists, the run is not to train."""

    @classmethod
    def create(cls, path: Path, config: Config) -> Self:
        check_usable(path)
        try:
            (path / "policies").mkdir(parents=True)  # of two racing runs, only one gets past this
        except OSError as error:
            raise RefusedError(f"cannot create {path}: {error.strerror}") from error
        run = cls(path)
        (path / ".rayignore").write_text("*\n")  # so that no `ray job submit` uploads a run
        run.write_config(config)
        return run

    @classmethod
    def create_under(cls, parent: Path, name: str, config: Config) -> Self:
        """In a new folder, named after `name` and the time."""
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
        return cls.create(path, config)

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            found = int(json.loads((path / "run.json").read_bytes())["format"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RefusedError(f"{path} is not a run folder: no readable run.json") from error
        if found > FORMAT:
            raise RefusedError(f"{path} has format {found}; this Rollick reads up to {FORMAT}")
        return cls(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out other writers. The kernel lets go when this process ends, however it ends."""
        try:
            file = (self.path / ".lock").open("a")
        except OSError as error:
            raise RefusedError(f"cannot write to {self.path}: {error.strerror}") from error
        with file:
            try:
                fcntl.lockf(
                    file, fcntl.LOCK_EX | fcntl.LOCK_NB
                )  # unlike flock, no child inherits it
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise RefusedError(
                        f"{self.path} is in use by a run that is still live"
                    ) from None
                raise RefusedError(f"cannot lock {self.path}: {error.strerror}") from error
            for folder in _OWN_FOLDERS:
                (self.path / folder).mkdir(exist_ok=True)  # a copy may have dropped an empty one
            yield

    def is_locked(self) -> bool:
        """By another process. The holder must not ask: closing the file would release its lock."""
        try:
            with (self.path / ".lock").open() as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN) and error.filename is None
        return False

    def config(self) -> Config:
        """If the user's code has moved, as to another machine, it is sought where they are now."""
        settings = ADDED_SETTINGS | read_settings(self.path / "config.yaml")
        return restore_config(with_files_moved(settings, partial(found_near, Path.cwd())))

    def write_config(self, config: Config) -> None:
        with replacing(self.path / "config.yaml") as file:
            YAML().dump(nest(settings_of(config)), file)
        self.write_json("run.json", {"format": FORMAT, "rollick": VERSION})

    def rewind(self, env_steps: int) -> None:
        """Training goes on from here: the summary, and any later stage, no longer hold."""
        (self.path / "summary.json").unlink(missing_ok=True)
        for stage in self.stages():
            if stage > env_steps:
                self._policy_path(stage).unlink()

    def save_policy(self, name: PolicyName, snapshot: Snapshot) -> None:
        data = safetensors.numpy.save(snapshot.online, {"updates": str(snapshot.version)})
        with replacing(self._policy_path(name)) as file:
            file.write(data)

    def save_stage(self, env_steps: int, snapshot: Snapshot) -> None:
        """Beyond a few, the stage with the closest neighbours is deleted."""
        self.save_policy(env_steps, snapshot)
        if len(stages := self.stages()) > _MOST_STAGES:
            crowded = min(range(1, len(stages) - 1), key=lambda i: stages[i + 1] - stages[i - 1])
            self._policy_path(stages[crowded]).unlink()

    def stages(self) -> list[int]:
        names = (path.stem for path in (self.path / "policies").glob("*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def load_policy(self, name: PolicyName) -> Snapshot:
        path = self._policy_path(name)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                return Snapshot(int(file.metadata()["updates"]), weights, weights)
        except (OSError, safetensors.SafetensorError) as error:
            raise RefusedError(f"cannot read the policy {path}: {error}") from error

    @property
    def is_finished(self) -> bool:
        return (self.summary() or {}).get("stop_reason") in ("solved", "steps", "minutes")

    def summary(self) -> dict[str, Any] | None:
        """None while the run is going, or if it was killed."""
        path = self.path / "summary.json"
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise RefusedError(f"{path} is damaged: {error}") from error

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write_json("summary.json", summary)

    def write_json(self, name: str, value: dict[str, Any]) -> None:
        with replacing(self.path / name) as file:
            file.write((json.dumps(value, indent=2) + "\n").encode())

    def _policy_path(self, name: PolicyName) -> Path:
        return self.path / "policies" / f"{name}.safetensors"
