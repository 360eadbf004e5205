"""Writes a run's TensorBoard files: one for each command, and together one curve for each tag."""

import os
import time
from collections import defaultdict
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ..core import clock
from ..core.config.settings import Config, OffPolicyConfig
from ..core.episode_info import MAX_METRICS
from ..core.metrics import GLANCE_PREFIX, OWN_PREFIX, Metrics
from ..core.types import State, StoreStatus

_PREFIX = "events.out.tfevents."


class EventLog:
    """Appends events to this command's file."""

    def __init__(self, folder: Path, first_step: int, mark: State | None) -> None:
        """Delete the events after `mark`, since the training that they describe was lost."""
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


def _at_a_glance(scalars: dict[str, float]) -> dict[str, float]:
    """Pick the top plots. A laptop's screen shows two, and 30 characters of their names."""
    gap = scalars["waiting/actors"] - scalars["waiting/learner"]
    plots = {
        "1 Is it learning? (score)": scalars.get("score/train"),
        "2 Bottleneck: +learner -actors": 100 * gap,
        "3 Steps a second": scalars["speed/steps_per_second"],
        "4 Replay busy, percent": 100 * (1 - scalars["waiting/replay"]),
    }
    return {GLANCE_PREFIX + title: value for title, value in plots.items() if value is not None}


class TensorBoardLogger:
    """Turns the parts' metrics into scalars, against environment steps."""

    def __init__(
        self, folder: Path, config: Config, steps_before: int, saved: State | None
    ) -> None:
        self._config = config
        others: dict[str, float] = {"replay": 1, "learner": 1, "evaluator": 1}
        self._part_counts: dict[str, float] = {"actors": config.actor_count} | others
        self._seconds, self._busy_seconds = 0.0, dict.fromkeys(self._part_counts, 0.0)
        first_step = steps_before + 1 if saved else 0
        self._log = EventLog(folder, first_step, saved["mark"] if saved else None)
        self._next_step: defaultdict[str, int] = defaultdict(lambda: first_step)
        self.metric_names: set[str] = set()
        self._episodes: int = saved["episodes"] if saved else 0
        self.start_clock()

    def start_clock(self) -> None:
        self._since = clock.now()

    @property
    def busy_shares(self) -> dict[str, float]:
        """Give each part's share of time at work, since this command began to train."""
        return {part: min(1, busy / self._seconds) for part, busy in self._busy_seconds.items()}

    def write_interval(
        self, status: StoreStatus, metrics: Metrics, totals: dict[str, float]
    ) -> dict[str, float]:
        """Write and give the scalars for `metrics`, which were gathered since the last call."""
        seconds = max(clock.now() - self._since, 1e-6)
        scalars = metrics.means() | totals
        self._part_counts["actors"] = scalars.setdefault("actors/count", self._config.actor_count)
        self._episodes += metrics.counts["score/train"]
        scalars["actors/episodes"] = self._episodes
        if isinstance(self._config, OffPolicyConfig):
            scalars["replay/size"] = status.size
            if (learning_steps := status.env_steps - self._config.replay.warmup_steps) > 0:
                scalars["replay/samples_per_step"] = status.samples / learning_steps
        self._seconds += seconds
        for part, count in self._part_counts.items():
            self._busy_seconds[part] += (busy := metrics.busy_seconds[part] / count)
            scalars[f"waiting/{part}"] = max(0, 1 - busy / seconds)
        self.write(status.env_steps, scalars | _at_a_glance(scalars))
        self.start_clock()
        return scalars

    def write(self, env_steps: int, scalars: dict[str, float]) -> None:
        """Write scalars, skipping any tag that already has a point at this step or a later one."""
        tags = [tag for tag in scalars if self._has_room(tag) and env_steps >= self._next_step[tag]]
        self._next_step.update(dict.fromkeys(tags, env_steps + 1))
        if tags:
            values = [Summary.Value(tag=tag, simple_value=scalars[tag]) for tag in tags]
            self._log.write(env_steps, values)

    def write_images(self, env_steps: int, images: dict[str, bytes]) -> None:
        images = {tag: Summary.Image(encoded_image_string=data) for tag, data in images.items()}
        self._log.write(env_steps, [Summary.Value(tag=tag, image=x) for tag, x in images.items()])

    def state(self) -> State:
        return {"episodes": self._episodes, "mark": self._log.mark()}

    def close(self) -> None:
        self._log.close()

    def _has_room(self, tag: str) -> bool:
        """An environment may invent a new key in every episode, so only the first are charted."""
        if not tag.startswith(OWN_PREFIX):
            return True
        name = tag.split("/", 2)[2]
        if len(self.metric_names) < MAX_METRICS or name == self._config.eval.metric:
            self.metric_names.add(name)
        return name in self.metric_names
