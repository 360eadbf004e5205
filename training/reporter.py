"""Follows a run's reports, and passes them on to TensorBoard, the display and the status."""

import math
import statistics
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from ..core import clock
from ..core.budget import Budget
from ..core.config.settings import Config
from ..core.metrics import OWN_PREFIX, EvaluationProgress, Metrics
from ..core.scores import Score
from ..core.storage.checkpoints import Checkpoint
from ..core.storage.run_folder import RunFolder
from ..core.types import Snapshot, State, StoreStatus
from ..learner.loop import LearnerCounts
from .coordinator import Report
from .display import Display
from .tensorboard_logger import TensorBoardLogger

_MIN_SECONDS = 4.0
_MIN_CHUNKS = 4  # a speed is measured over at least this many chunks from each actor
_INTERVAL_SECONDS = 2.0
_INTERVAL_SHARE = 0.005  # this share of the budget also ends an interval, for short runs
_INTERVALS_SMOOTHED = 10


class _Arrival(NamedTuple):
    seconds: float
    env_steps: int
    samples: int


class Speedometer:
    """Measures speed between the arrivals of chunks, over several chunks from each actor.

    Over a fixed interval, a slow actor's one chunk would read as a burst of speed.
    """

    def __init__(self, chunk_steps: int, start: StoreStatus) -> None:
        """`chunk_steps` is the number of steps in one chunk from every actor."""
        self._min_steps = _MIN_CHUNKS * chunk_steps
        self._arrivals = deque([_Arrival(clock.now(), start.env_steps, start.samples)])

    def record(self, status: StoreStatus) -> None:
        arrivals = self._arrivals
        if status.env_steps > arrivals[-1].env_steps:
            arrivals.append(newest := _Arrival(clock.now(), status.env_steps, status.samples))
            while (
                newest.env_steps - arrivals[1].env_steps >= self._min_steps
                and newest.seconds - arrivals[1].seconds >= _MIN_SECONDS
            ):
                arrivals.popleft()

    def per_second(self) -> tuple[float, float]:
        """Give steps and samples a second. They fall once the next arrival is long overdue."""
        first, last = self._arrivals[0], self._arrivals[-1]
        seconds = max(last.seconds - first.seconds, clock.now() - last.seconds, 1e-9)
        steps, samples = last.env_steps - first.env_steps, last.samples - first.samples
        return steps / seconds, samples / seconds


class Reporter:
    """Keeps a run's counts and times, and tells the user of them."""

    def __init__(
        self,
        run: RunFolder,
        config: Config,
        budget: Budget,
        display: Display,
        checkpoint: Checkpoint | None = None,
        set_status: Callable[..., None] = lambda **_: None,
    ) -> None:
        """`set_status` takes fields of the run's status, by name."""
        saved = checkpoint.state["reporter"] if checkpoint else {}
        logged = saved.get("tensorboard")
        self._tensorboard = TensorBoardLogger(run.root, config, budget.steps_before, logged)
        self._budget, self._display, self._set_status = budget, display, set_status
        self._chunk_steps = config.env_count * (config.actors.chunk_length or 1)
        self._metrics, self._envs_per_actor = Metrics(), config.actors.envs_per_actor
        self._evaluation: EvaluationProgress | None = None
        self.has_evaluated = False
        self._max_episode_steps = config.eval.max_episode_steps
        self.episode_length = self.episode_seconds = 0.0
        """These are what the last training episodes would take in an evaluation, or 0 if none."""
        self._scores: deque[float] = deque(maxlen=_INTERVALS_SMOOTHED)
        self._has_said_no_clips = False
        self.status = StoreStatus(**saved.get("status", {}) | {"exhausted": False})
        self.counts = LearnerCounts()
        if checkpoint:
            learner = checkpoint.state["learner"]
            self.counts = LearnerCounts(learner["trainer"]["updates"], learner["samples"])
        if checkpoint and checkpoint.task_changed:
            set_status(score=None)
        self.restarts: int = saved.get("restarts", 0)
        self.training_seconds: float = saved.get("training_seconds", 0.0)
        self._wall_seconds_before: float = saved.get("wall_seconds", 0.0)
        self.say = display.say
        self.start_clock()

    @property
    def wall_seconds(self) -> float:
        return self._wall_seconds_before + self._budget.elapsed_seconds

    @property
    def seconds_in_command(self) -> float:
        """Give the time since this command began to train."""
        return clock.now() - self._clock_started

    @property
    def busy_shares(self) -> dict[str, float]:
        return self._tensorboard.busy_shares

    @property
    def metric_names(self) -> set[str]:
        """Give the environment's own metrics that this command has seen."""
        unwritten = (
            tag.split("/", 2)[2] for tag in self._metrics.sums if tag.startswith(OWN_PREFIX)
        )
        return {*self._tensorboard.metric_names, *unwritten}

    def start_clock(self) -> None:
        """Start timing now, so that speeds leave out the time that it took to build the parts."""
        self._clock_started = clock.now()
        self._began = self._clock_started - self.training_seconds
        self._flushed, self._flushed_at = self.status, clock.now()
        self._speedometer = Speedometer(self._chunk_steps, self.status)
        self._tensorboard.start_clock()

    def record(self, report: Report) -> None:
        self.status, self.counts = report.status, report.counts
        self.training_seconds = (now := clock.now()) - self._began
        self._metrics.merge(report.metrics)
        self._follow_copies(report)
        self._speedometer.record(self.status)
        moved_on = self.status.progress - self._flushed.progress >= _INTERVAL_SHARE
        if moved_on or now - self._flushed_at >= _INTERVAL_SECONDS:
            # A curve has one point at each step, so the metrics wait for the step count to move.
            self.flush(write_scalars=self.status.env_steps > self._flushed.env_steps)

    def record_closing(self, report: Report) -> None:
        """Take a report from after training has stopped."""
        self._follow_copies(report)
        if self._evaluation:
            share = self._budget.share_spent(self.status.env_steps)
            self._display.show(share, f"Scoring: {self._evaluation}")

    def record_score(self, score: Score, env_steps: int) -> None:
        scalars = {"score/eval": score.mean, "episode_length/eval": statistics.fmean(score.lengths)}
        scalars |= {f"{OWN_PREFIX}eval/{name}": mean for name, mean in score.metrics.items()}
        self._tensorboard.write(env_steps, scalars)
        self._set_status(score=score.mean)
        metrics = f"; {score.describe_metrics()}" * bool(score.metrics)
        self._display.log(f"Evaluation at {env_steps:,} steps: {score}{metrics}")

    def record_images(self, score: Score) -> None:
        if score.render_error and not self._has_said_no_clips:
            self._has_said_no_clips = True
            self._display.say(f"No clips for TensorBoard: {score.render_error}.")
        if score.images:
            self._tensorboard.write_images(self.status.env_steps, score.images)

    def record_restart(self, notice: str, fault: Exception) -> None:
        self.restarts += 1
        self._display.say(notice)
        self._display.log("".join(traceback.format_exception(fault)))

    def flush(self, write_scalars: bool = True) -> None:
        self._flushed, self._flushed_at = self.status, clock.now()
        speed, sampling_speed = self._speedometer.per_second()
        if write_scalars:
            totals = {
                "speed/steps_per_second": speed,
                "speed/samples_per_second": sampling_speed,
                "run/restarts": self.restarts,
                "run/wall_seconds": self.wall_seconds,
            }
            scalars = self._tensorboard.write_interval(self.status, self._metrics.drain(), totals)
            if "score/train" in scalars:
                self._scores.append(scalars["score/train"])
                self._time_episodes(scalars, speed)
        self._set_status(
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
            self._evaluation,
        )

    def state(self, status: StoreStatus) -> State:
        """Give the state to save. `status` is the checkpoint's, and may be ahead of the reports."""
        return {
            "status": asdict(status),
            "restarts": self.restarts,
            "training_seconds": self.training_seconds,
            "wall_seconds": self.wall_seconds,
            "tensorboard": self._tensorboard.state(),
        }

    def summary(
        self, stop_reason: str, best: Snapshot | None, score: Score | None, env_code: str | None
    ) -> dict[str, Any]:
        return {
            "stop_reason": stop_reason,
            "env_steps": self.status.env_steps,
            **self.counts._asdict(),
            "replay_size": self.status.size,
            "wall_seconds": round(self.wall_seconds, 2),
            "training_seconds": round(self.training_seconds, 2),
            "restarts": self.restarts,
            "best_policy_updates": best.version if best else self.counts.updates,
            "env_code": env_code,
            "score": score.as_json() if score else None,
        }

    def close(self) -> None:
        self._tensorboard.close()

    def _follow_copies(self, report: Report) -> None:
        for fault in report.metrics.replaced_copies:
            self.record_restart(f"Restarting a copy of the environment: {fault}", fault)
        self._evaluation = report.metrics.evaluation or self._evaluation
        self.has_evaluated |= self._evaluation is not None
        if report.score:
            self._evaluation = None

    def _time_episodes(self, scalars: dict[str, float], speed: float) -> None:
        """An evaluation has a limit on its steps, and it never waits for the learner."""
        self.episode_length = min(scalars["episode_length/train"], self._max_episode_steps)
        envs = self._envs_per_actor * scalars["actors/count"]
        seconds = self.episode_length * envs / max(speed, 1e-9)
        self.episode_seconds = self.busy_shares["actors"] * min(seconds, self.seconds_in_command)

    def _seconds_left(self, speed: float) -> float:
        budget, left = self._budget, math.inf
        if budget.steps and speed:
            left = max(0, budget.steps - self.status.env_steps) / speed
        return max(0, min(left, budget.seconds_left))
