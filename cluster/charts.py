"""Turns the parts' tallies into TensorBoard scalars, against environment steps."""

from collections import defaultdict
from pathlib import Path

from tensorboard.compat.proto.summary_pb2 import Summary

from ..core import clock
from ..core.metrics import Tally
from ..core.types import ReplayStatus, State
from .event_log import EventLog
from .planning import Plan

_GLANCE = "At a glance/"  # TensorBoard opens the first group, and capitals sort first


def _at_a_glance(scalars: dict[str, float]) -> dict[str, float]:
    """A laptop's first screen has room for two charts, and for 30 characters of their names."""
    gap = scalars["waiting/actors"] - scalars["waiting/learner"]
    charts = {
        "1 Is it learning? (score)": scalars.get("score/train"),
        "2 Bottleneck: +learner -actors": 100 * gap,
        "3 Steps a second": scalars["speed/steps_per_second"],
        "4 Replay busy, percent": 100 * (1 - scalars["waiting/replay"]),
    }
    return {_GLANCE + title: value for title, value in charts.items() if value is not None}


class Charts:
    def __init__(self, folder: Path, plan: Plan, saved: State | None) -> None:
        self._config = plan.config
        self._head_counts = {
            "actors": plan.config.actor_count,
            "replay": 1,
            "learner": 1,
            "evaluator": 1,
        }
        self._seconds, self._busy_seconds = 0.0, dict.fromkeys(self._head_counts, 0.0)
        first_step = plan.budget.steps_before + 1 if saved else 0
        self._log = EventLog(folder, first_step, saved["mark"] if saved else None)
        self._next_step: defaultdict[str, int] = defaultdict(lambda: first_step)
        self._episodes: int = saved["episodes"] if saved else 0
        self.start_clock()

    def start_clock(self) -> None:
        self._since = clock.now()

    @property
    def busy_shares(self) -> dict[str, float]:
        """By part, since this command began to train."""
        return {part: min(1, busy / self._seconds) for part, busy in self._busy_seconds.items()}

    def write_interval(
        self, status: ReplayStatus, tally: Tally, totals: dict[str, float]
    ) -> dict[str, float]:
        """`tally` holds all that was gathered since the last call. Gives the scalars."""
        seconds = max(clock.now() - self._since, 1e-6)
        scalars = tally.means() | totals
        self._episodes += tally.counts["score/train"]
        scalars["actors/episodes"] = self._episodes
        if self._config.family.uses_replay:
            scalars["replay/size"] = status.size
            if (paying := status.env_steps - self._config.replay.warmup_steps) > 0:
                scalars["replay/samples_per_step"] = status.samples / paying
        self._seconds += seconds
        for part, count in self._head_counts.items():
            self._busy_seconds[part] += (busy := tally.busy_seconds[part] / count)
            scalars[f"waiting/{part}"] = max(0, 1 - busy / seconds)
        self.write(status.env_steps, scalars | _at_a_glance(scalars))
        self.start_clock()
        return scalars

    def write(self, env_steps: int, scalars: dict[str, float]) -> None:
        """A curve has one point at each step, however long the run stays there."""
        tags = [tag for tag in scalars if env_steps >= self._next_step[tag]]
        self._next_step.update(dict.fromkeys(tags, env_steps + 1))
        if tags:
            self._log.write(
                env_steps, [Summary.Value(tag=t, simple_value=scalars[t]) for t in tags]
            )

    def write_pictures(self, env_steps: int, pictures: dict[str, bytes]) -> None:
        images = {tag: Summary.Image(encoded_image_string=data) for tag, data in pictures.items()}
        self._log.write(env_steps, [Summary.Value(tag=tag, image=x) for tag, x in images.items()])

    def state(self) -> State:
        return {"episodes": self._episodes, "mark": self._log.mark()}

    def close(self) -> None:
        self._log.close()
