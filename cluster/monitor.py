"""Follows a run's reports, and passes them on to the charts and the display."""

import math
import statistics
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import asdict

from ..core import clock
from ..core.metrics import Tally
from ..core.scores import Score
from ..core.types import ReplayStatus, State
from .charts import Charts
from .display import Display
from .planning import Plan
from .speed import Speedometer
from .wiring import Report

_INTERVAL_SECONDS = 2.0
_INTERVAL_SHARE = 0.005  # of the budget, so that a run of a few seconds has a curve too
_INTERVALS_SMOOTHED = 10


class Monitor:
    def __init__(
        self, plan: Plan, charts: Charts, display: Display, publish: Callable[..., None]
    ) -> None:
        """`publish` takes figures for the run's status, by name."""
        self._charts, self._display, self._publish = charts, display, publish
        self._budget, config = plan.budget, plan.config
        self._round_steps = config.actor_count * config.envs_per_actor * config.rounds_per_chunk
        self._tally = Tally()
        self._scores: deque[float] = deque(maxlen=_INTERVALS_SMOOTHED)
        self.status = ReplayStatus(0, 0, 0, 0.0, False)
        self._has_said_no_clips = False
        self.updates = 0
        self.samples = 0
        self.restarts = 0
        self.training_seconds = 0.0
        self._wall_seconds_before = 0.0
        self.say = display.say
        self.start_clock()

    @property
    def wall_seconds(self) -> float:
        return self._wall_seconds_before + self._budget.elapsed_seconds

    def start_clock(self) -> None:
        """Speeds leave out the time that it took to build the parts."""
        self._began = clock.now() - self.training_seconds
        self._flushed, self._flushed_at = self.status, clock.now()
        self._speedometer = Speedometer(self._round_steps, self.status)
        self._charts.start_clock()

    def record(self, report: Report) -> None:
        self.status, self.updates, self.samples = report.status, report.updates, report.samples
        self.training_seconds = (now := clock.now()) - self._began
        self._tally.merge(report.tally)
        self._speedometer.record(self.status)
        moved_on = self.status.progress - self._flushed.progress >= _INTERVAL_SHARE
        if moved_on or now - self._flushed_at >= _INTERVAL_SECONDS:
            # A chart has one point at each step, so what is gathered waits for the next step.
            self.flush(charted=self.status.env_steps > self._flushed.env_steps)

    def record_score(self, score: Score, env_steps: int) -> None:
        length = statistics.fmean(score.lengths)
        self._charts.write(env_steps, {"score/eval": score.mean, "episode_length/eval": length})
        self._publish(score=score.mean)
        self._display.log(f"Evaluation at {env_steps:,} steps: {score}")

    def forget_score(self) -> None:
        self._publish(score=None)

    def record_pictures(self, score: Score) -> None:
        if score.filming_error and not self._has_said_no_clips:
            self._has_said_no_clips = True
            self._display.say(f"No clips for TensorBoard: {score.filming_error}.")
        if score.pictures:
            self._charts.write_pictures(self.status.env_steps, score.pictures)

    def record_restart(self, notice: str, fault: Exception) -> None:
        self.restarts += 1
        self._display.say(notice)
        self._display.log("".join(traceback.format_exception(fault)))

    def flush(self, charted: bool = True) -> None:
        self._flushed, self._flushed_at = self.status, clock.now()
        speed, sampling_speed = self._speedometer.per_second()
        if charted:
            totals = {
                "speed/steps_per_second": speed,
                "speed/samples_per_second": sampling_speed,
                "run/restarts": self.restarts,
                "run/wall_seconds": self.wall_seconds,
            }
            scalars = self._charts.write_interval(self.status, self._tally.drain(), totals)
            if "score/train" in scalars:
                self._scores.append(scalars["score/train"])
        self._publish(
            env_steps=self.status.env_steps,
            steps_per_second=speed,
            training_seconds=self.training_seconds,
        )
        self._display.show_progress(
            self._budget.share_spent(self.status.env_steps),
            self.status.env_steps,
            statistics.fmean(self._scores) if self._scores else None,
            speed,
            self._seconds_left(speed),
        )

    def state(self, status: ReplayStatus) -> State:
        """`status` is the checkpoint's, which may be ahead of the last report."""
        return {
            "status": asdict(status),
            "restarts": self.restarts,
            "training_seconds": self.training_seconds,
            "wall_seconds": self.wall_seconds,
            "charts": self._charts.state(),
        }

    def restore(self, state: State, learner: State) -> None:
        self.updates, self.samples = learner["algorithm"]["updates"], learner["samples"]
        self.status = ReplayStatus(**state["status"] | {"exhausted": False})
        self.restarts, self.training_seconds = state["restarts"], state["training_seconds"]
        self._wall_seconds_before = state["wall_seconds"]

    def _seconds_left(self, speed: float) -> float:
        budget, left = self._budget, math.inf
        if budget.steps and speed:
            left = max(0, budget.steps - self.status.env_steps) / speed
        if (minutes := budget.minutes_left) is not None:
            left = min(left, 60 * minutes)
        return left
