"""A run's TensorBoard files: one for each command, and together one curve for each tag."""

import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ..core.types import State

_PREFIX = "events.out.tfevents."


class EventLog:
    def __init__(self, folder: Path, first_step: int, mark: State | None) -> None:
        """What was written after `mark` tells of training that was lost, and is cut off."""
        names = (path.name.removeprefix(_PREFIX) for path in folder.glob(f"{_PREFIX}*"))
        numbers = [int(name) for name in names if name.isdecimal()]
        last_number, size = (mark["file"], mark["bytes"]) if mark else (0, 0)
        for number in numbers:
            path = _path(folder, number)
            if number > last_number:
                path.unlink()
            elif number == last_number:
                os.truncate(path, min(size, path.stat().st_size))
        self._number = max([last_number, *numbers]) + 1
        self._file = _path(folder, self._number).open("wb")
        self._records = RecordWriter(self._file)
        self._append(Event(file_version="brain.Event:2"))
        # This tells a TensorBoard that has already read the lost events to drop them.
        self._append(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, values: list[Summary.Value]) -> None:
        self._append(Event(step=step, summary=Summary(value=values)))

    def mark(self) -> State:
        return {"file": self._number, "bytes": self._file.tell()}

    def close(self) -> None:
        self._file.close()

    def _append(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._records.flush()


def _path(folder: Path, number: int) -> Path:
    return folder / f"{_PREFIX}{number:06}"
