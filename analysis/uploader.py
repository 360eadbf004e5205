"""Follows a live run's folder, and sends it to MLflow or to Weights & Biases.

It is a program that sends the rest, and ends, when its standard input closes. The folder is its
only queue, so a tracker that was down gets all that it missed.
"""

import json
import os
import re
import secrets
import select
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from ..core.config.loading import as_json
from ..core.config.settings import Settings
from ..core.metrics import GLANCE_PREFIX
from ..core.storage.run_folder import RunFolder

_POLL_SECONDS, _REQUEST_SECONDS = 3, 8
_BATCH_POINTS, _MAX_PARAMETER_LENGTH = 500, 6_000  # within MLflow's limits on one request
_FILES = ("config.yaml", "policies/best.safetensors", "summary.json")


class Point(NamedTuple):
    """Holds one value of a chart."""

    tag: str
    step: int
    value: float
    wall_time: float


class Tracker(Protocol):
    """Stands for one run's record. It is made from a project, a name, settings and any `id`."""

    id: str

    def log(self, points: list[Point]) -> None: ...

    def finish(self, results: dict[str, float], files: list[Path], is_finished: bool) -> None: ...


class MLflow:
    """Writes to the store that `MLFLOW_TRACKING_URI` names."""

    def __init__(self, project: str, name: str, settings: Settings, record: str | None) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # this program retries
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(_REQUEST_SECONDS))
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        self._entities, self._client = mlflow.entities, mlflow.MlflowClient()
        experiment = mlflow.set_experiment(project).experiment_id
        earlier = record and self._client.search_runs([experiment], f"run_id = '{record}'")
        run = earlier[0] if earlier else self._client.create_run(experiment, run_name=name)
        self.id, known = str(run.info.run_id), run.data.params
        texts = {_mlflow_name(k): str(x)[:_MAX_PARAMETER_LENGTH] for k, x in settings.items()}
        # MLflow never lets a parameter change, so a resume's new value becomes a tag.
        new = [self._entities.Param(key, x) for key, x in texts.items() if key not in known]
        changed = {f"resumed.{key}": x for key, x in texts.items() if known.get(key, x) != x}
        tags = [self._entities.RunTag(*pair) for pair in changed.items()]
        self._client.log_batch(self.id, params=new, tags=tags)
        self._client.update_run(self.id, status="RUNNING")

    def log(self, points: list[Point]) -> None:
        metrics = [
            self._entities.Metric(_mlflow_name(p.tag), p.value, int(1000 * p.wall_time), p.step)
            for p in points
        ]
        self._client.log_batch(self.id, metrics)

    def finish(self, results: dict[str, float], files: list[Path], is_finished: bool) -> None:
        for tag, value in results.items():
            self._client.log_metric(self.id, _mlflow_name(tag), value)
        for path in files:
            self._client.log_artifact(self.id, str(path))
        self._client.set_terminated(self.id, "FINISHED" if is_finished else "KILLED")


def _mlflow_name(name: str) -> str:
    """MLflow takes few characters, and nothing that a path would read in another way."""
    return re.sub(r"[^\w./ -]|(?<![\w -])[./]|[./]$", "_", name)[:250]


class WeightsAndBiases:
    """Writes to the account that `WANDB_API_KEY` names, or to a folder if `WANDB_MODE=offline`."""

    def __init__(self, project: str, name: str, settings: Settings, record: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.id = record or secrets.token_hex(8)
        # What it would gather by itself describes this program, and not the run.
        own = wandb.Settings(
            init_timeout=_REQUEST_SECONDS,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
        )
        self._run = wandb.init(project=project, name=name, id=self.id, resume="allow", settings=own)
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="env_steps")  # evaluations come out of order

    def log(self, points: list[Point]) -> None:
        for step, together in groupby(points, lambda point: point.step):
            self._run.log({point.tag: point.value for point in together} | {"env_steps": step})

    def finish(self, results: dict[str, float], files: list[Path], is_finished: bool) -> None:
        import wandb

        self._run.summary.update(results)
        artifact = wandb.Artifact(f"policy-{self.id}", "model")
        for path in files:
            artifact.add_file(str(path))
        self._run.log_artifact(artifact)
        self._run.finish(0 if is_finished else 1)


class Uploader:
    """Keeps in the run's folder which record is its own, and how far each chart has been sent."""

    def __init__(self, kind: str, project: str, name: str, run: RunFolder) -> None:
        self._kind, self._project, self._name, self._run = kind, project, name, run
        self._file = run.path / f"{kind}.json"
        self._tracker: Tracker | None = None
        saved = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self._record: str | None = saved.get("id")
        self._sent: dict[str, int] = saved.get("sent", {})
        self._loaders: dict[Path, Any] = {}
        self._unsent: list[Point] = []

    def catch_up(self) -> Tracker:
        tracker = self._tracker or self._connect()
        while points := self._unsent or self._new_points():
            self._unsent = points
            tracker.log(points)
            self._unsent, self._sent = [], self._sent | {p.tag: p.step for p in points}
            self._save()
        return tracker

    def finish(self) -> None:
        score = (self._run.summary() or {}).get("score")
        results = {"score": score["mean_return"]} if score else {}
        results |= {f"metrics/{k}": x for k, x in (score or {}).get("metrics", {}).items()}
        with tempfile.TemporaryDirectory() as folder:  # a tracker's helpers cannot open our path
            files = {Path(folder, Path(name).name): self._run.path / name for name in _FILES}
            copies = [copy for copy, source in files.items() if source.exists()]
            for copy in copies:
                copy.write_bytes(files[copy].read_bytes())
            final = {f"final/{name}": value for name, value in results.items()}
            self.catch_up().finish(final, copies, self._run.is_finished)

    def _connect(self) -> Tracker:
        kind = MLflow if self._kind == "mlflow" else WeightsAndBiases
        tracker = kind(self._project, self._name, as_json(self._run.settings()), self._record)
        if tracker.id != self._record:
            self._record, self._sent = tracker.id, {}
            self._save()
        self._tracker = tracker
        return tracker

    def _new_points(self) -> list[Point]:
        """Steps that were lost in a crash and trained again are left out, or a curve would loop."""
        points = []
        for path in sorted(self._run.path.glob("events.out.tfevents.*")):
            loader = self._loaders.get(path) or LegacyEventFileLoader(str(path))
            self._loaders[path] = loader
            for event in loader.Load():
                points += [
                    Point(value.tag, event.step, value.simple_value, event.wall_time)
                    for value in event.summary.value
                    if value.HasField("simple_value")
                    and not value.tag.startswith(GLANCE_PREFIX)
                    and event.step > self._sent.get(value.tag, -1)
                ]
                if len(points) >= _BATCH_POINTS:
                    return points
        return points

    def _save(self) -> None:
        self._run.write_json(self._file.name, {"id": self._record, "sent": self._sent})


def main(kind: str, project: str, name: str, descriptor: str) -> int:
    to_the_run = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a tracker may print, too
    uploader = Uploader(kind, project, name, RunFolder(Path("/proc/self/fd", descriptor)))
    while True:
        is_over = bool(select.select([sys.stdin], [], [], 0)[0])
        try:
            if is_over:
                uploader.finish()
                return 0
            uploader.catch_up()
        except Exception as error:
            if is_over:  # only the kind of error is told, since its text may hold a key
                print(type(error).__name__, file=to_the_run, flush=True)
                return 1
        select.select([sys.stdin], [], [], _POLL_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
