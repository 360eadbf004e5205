"""Turns the parts' tallies into TensorBoard scalars, against environment steps."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ..core.config import Config
from ..core.metrics import Tally
from ..core.types import ReplayStatus


class Charts:
    def __init__(self, folder: Path, config: Config) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=5)
        self._config = config
        self._head_counts = {
            "actors": config.actor_count,
            "replay": 1,
            "learner": 1,
            "evaluator": 1,
        }
        self._episodes = 0
        self._since = time.monotonic()
        self._before = ReplayStatus(0, 0, 0, 0.0, False)

    def start_clock(self) -> None:
        self._since = time.monotonic()

    @property
    def seconds_since_written(self) -> float:
        return time.monotonic() - self._since

    def write_interval(self, status: ReplayStatus, tally: Tally) -> dict[str, float]:
        """`tally` holds all that was gathered since the last call. Gives what was written."""
        seconds = self.seconds_since_written
        scalars = tally.means()
        for counter in ("learner/updates", "learner/samples"):
            scalars.pop(counter, None)
        self._episodes += tally.counts["score/train"]
        scalars["actors/episodes"] = self._episodes
        scalars["speed/steps_per_second"] = (status.env_steps - self._before.env_steps) / seconds
        scalars["speed/samples_per_second"] = (status.samples - self._before.samples) / seconds
        if self._config.family.uses_replay:
            scalars["replay/size"] = status.size
            if (paying := status.env_steps - self._config.replay.warmup_steps) > 0:
                scalars["replay/samples_per_step"] = status.samples / paying
        for part, count in self._head_counts.items():
            scalars[f"waiting/{part}"] = max(0, 1 - tally.busy_seconds[part] / count / seconds)
        self.write(status.env_steps, scalars)
        self._since, self._before = time.monotonic(), status
        return scalars

    def write(self, env_steps: int, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(env_steps, values)

    def write_pictures(self, env_steps: int, pictures: dict[str, bytes]) -> None:
        images = {tag: Summary.Image(encoded_image_string=data) for tag, data in pictures.items()}
        self._write(env_steps, [Summary.Value(tag=tag, image=x) for tag, x in images.items()])

    def _write(self, env_steps: int, values: list[Summary.Value]) -> None:
        event = Event(wall_time=time.time(), step=env_steps, summary=Summary(value=values))
        self._writer.add_event(event)

    def close(self) -> None:
        self._writer.close()
