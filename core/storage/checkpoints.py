"""Stores a run's checkpoints on disk. docs/runs.md describes the files.

The replay's rows never change once stored, so each is written once, in a segment. A checkpoint is
all the rest of the state, and the list of the segments that go with it.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import lz4.frame
import safetensors.numpy

from ..errors import RefusedError
from ..types import Segment, State
from .array_files import read_state, write_state
from .files import replacing
from .migrations import upgraded_state


class SegmentFile(NamedTuple):
    """Names the file of one segment."""

    ring: str
    first: int
    end: int
    checksum: int

    @property
    def name(self) -> str:
        """Give a name with the checksum, so rows replayed after a rollback overwrite nothing."""
        return f"{self.ring}-{self.first}-{self.end}-{self.checksum:08x}.safetensors.lz4"


@dataclass(frozen=True)
class Checkpoint:
    """Holds a saved state, and lists the segments that go with it."""

    path: Path
    state: State
    files: list[SegmentFile]
    notices: tuple[str, ...] = ()
    """Tells the user of damage that was found while loading, and of what was left out."""
    task_changed: bool = False
    """If true, its scores were dropped because they were earned on another task."""

    @property
    def saved_rows(self) -> dict[str, int]:
        """Give, for each ring, the id after the last row that is on disk."""
        return {file.ring: file.end for file in self.files}

    def segments(self) -> Iterator[Segment]:
        """Read the segments one at a time, so loading needs little more memory than the replay."""
        for file in self.files:
            data = lz4.frame.decompress((self.path.parent / file.name).read_bytes())
            yield Segment(file.ring, file.first, file.end, safetensors.numpy.load(data))


class CheckpointStore:
    """Keeps the newest two checkpoints. Only the holder of the run's lock may write with it."""

    def __init__(self, folder: Path, anchored: Callable[[], Path] | None = None) -> None:
        """`anchored` gives the path to write to, which follows the folder if it is renamed."""
        self._folder, self._anchored = folder, anchored or (lambda: folder)
        self._files: list[SegmentFile] = []  # the next checkpoint will list these
        self._kept: dict[str, list[SegmentFile]] = {}  # oldest first

    def load(self) -> Checkpoint | None:
        """Load the newest sound checkpoint, and build the next on it. Give None if none exists."""
        readable, notices = [], []
        for path in sorted(self._folder.glob("*.npz"), reverse=True):
            try:
                readable.append(_read(path))
            except Exception as error:  # damage can show as almost any error
                notices.append(f"The checkpoint {path} is damaged: {error}.")
        if notices and not readable:
            raise RefusedError(" ".join(notices))
        chosen = self._choose(readable, notices) if readable else None
        self.build_on(chosen)
        older = (each for each in readable[::-1] if chosen and each.path <= chosen.path)
        self._kept = {each.path.name: each.files for each in older}
        return chosen

    def build_on(self, checkpoint: Checkpoint | None) -> None:
        """Start the next checkpoint from this one's segments."""
        self._files = list(checkpoint.files) if checkpoint else []

    def newest_state(self) -> State | None:
        """Give the newest state, if it is readable, without checking its segments."""
        with suppress(Exception):  # damage can show as almost any error
            return _read(max(self._folder.glob("*.npz"))).state
        return None

    def add(self, segment: Segment) -> None:
        data = lz4.frame.compress(safetensors.numpy.save(segment.rows))
        file = SegmentFile(segment.ring, segment.first, segment.end, zlib.crc32(data))
        with replacing(self._anchored() / file.name) as target:
            target.write(data)
        needed = (f for f in self._files if f.ring != file.ring or f.end > segment.keep_from)
        self._files = [*needed, file]

    def commit(self, env_steps: int, state: State) -> None:
        """Write a checkpoint with the segments added so far, and only then delete older files."""
        folder, name = self._anchored(), f"{env_steps:015}.npz"
        write_state(folder / name, {"state": state, "segments": self._files})
        self._kept = dict(list((self._kept | {name: self._files}).items())[-2:])
        needed = {*self._kept, *(file.name for files in self._kept.values() for file in files)}
        for pattern in ("*.npz", "*.lz4", ".*.partial"):
            for stale in folder.glob(pattern):
                if stale.name not in needed:
                    stale.unlink()

    def _choose(self, newest_first: list[Checkpoint], notices: list[str]) -> Checkpoint:
        for checkpoint in newest_first:
            damaged = [file.name for file in checkpoint.files if not self._is_sound(file)]
            if not damaged:
                if notices:
                    notices.append(f"Using {checkpoint.path}.")
                return replace(checkpoint, notices=tuple(notices))
            notices.append(f"The checkpoint {checkpoint.path} has a damaged file, {damaged[0]}.")
        # The damage is in a segment that they share. The rest of the run is still usable.
        newest = newest_first[0]
        sound = [file for file in newest.files if self._is_sound(file)]
        notices.append(f"Using {newest.path}, without the transitions in its damaged files.")
        return replace(newest, files=sound, notices=tuple(notices))

    def _is_sound(self, file: SegmentFile) -> bool:
        path = self._folder / file.name
        return path.is_file() and zlib.crc32(path.read_bytes()) == file.checksum


def _read(path: Path) -> Checkpoint:
    saved = read_state(path)
    files = [SegmentFile(*entry) for entry in saved["segments"]]
    return Checkpoint(path, upgraded_state(saved["state"]), files)
