"""Reads the settings, the summary and the learning curve of a finished run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ..core.config.loading import as_json
from ..core.config.settings import Settings
from ..core.errors import RefusedError
from ..core.storage.run_folder import RunFolder
from ..core.types import Array


@dataclass(frozen=True)
class Curve:
    """Holds a run's evaluations, after a first point from its earliest training episodes."""

    steps: Array
    episodes: Array
    seconds: Array
    score: Array
    length: Array


@dataclass(frozen=True)
class Record:
    """Holds what a comparison needs of one finished run."""

    path: Path
    settings: Settings
    summary: dict[str, Any]
    curve: Curve

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    @property
    def score(self) -> float:
        return float(self.summary["score"]["mean_return"])

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.summary["score"].get("metrics", {}))

    @property
    def solved(self) -> bool:
        return bool(self.summary["stop_reason"] == "solved")


def read_record(path: Path) -> Record:
    run = RunFolder.open(path)
    summary = run.summary()
    if summary is None or not run.is_finished:
        state = f"ended with {summary['stop_reason']!r}" if summary else "has no summary.json"
        raise RefusedError(f"{path} is not a finished run: it {state}")
    settings = as_json(run.settings())
    if code := summary.get("env_code"):  # it tells runs apart just as a setting does
        settings["env.code"] = code
    return Record(path, settings, summary, _read_curve(path))


def _read_curve(path: Path) -> Curve:
    events = EventAccumulator(str(path), size_guidance={"scalars": 0, "images": 1}).Reload()
    tags = events.Tags()["scalars"]
    if not {"score/eval", "actors/episodes", "run/wall_seconds"} <= set(tags):
        raise RefusedError(f"{path} has lost its TensorBoard events, which hold its curves")

    def values(name: str) -> Array:
        opening = events.Scalars(f"{name}/train" if f"{name}/train" in tags else f"{name}/eval")
        return np.array([event.value for event in opening[:1] + events.Scalars(f"{name}/eval")])

    steps = np.array([0] + [event.step for event in events.Scalars("score/eval")])

    def total(tag: str) -> Array:
        at, counts = np.array([(0, 0), *((e.step, e.value) for e in events.Scalars(tag))]).T
        return np.asarray(np.interp(steps, at, counts))

    episodes, seconds = total("actors/episodes"), total("run/wall_seconds")
    return Curve(steps, episodes, seconds, values("score"), values("episode_length"))
