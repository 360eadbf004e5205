"""Trains the runs of a sweep or a search through Ray Tune.

A trial is a whole run in one process on one core. It starts no actors of its own, so trials cannot
deadlock by each holding a part of what they need.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune

from ..core.errors import RefusedError
from ..training.planning import Hardware, insists_on_gpu, make_plan
from ..training.requests import Request, prepared
from ..training.signals import unblock_stop_signals
from .baselines import BASELINES
from .placement import inspect_cluster
from .session import ray_session, temporary_environment

_GPU_SHARE = 0.25


class Trial(Protocol):
    """Stands for one run. Runs in one folder need the same resources."""

    @property
    def path(self) -> Path: ...

    @property
    def request(self) -> Request: ...

    @property
    def is_finished(self) -> bool: ...

    @property
    def outcome(self) -> str:
        """Say in a few words how it ended."""

    def train(self) -> None: ...


class RunTrial(tune.Trainable):
    """Trains one whole run in its only step."""

    def setup(self, config: dict[str, Any]) -> None:
        os.environ.update(config["environment"])
        if not ray.get_gpu_ids():  # Ray leaves the GPUs visible to a trial that reserved none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        unblock_stop_signals()

    def step(self) -> dict[str, Any]:
        self.config["run"].train()
        return {"trained": 1, "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Announcer(tune.Callback):
    def __init__(self, announce: Callable[[Trial], None]) -> None:
        self._announce = announce

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._announce(trial.config["run"])


def run_trials(
    runs: Sequence[Trial], environment: dict[str, str], announce: Callable[[Trial], None]
) -> list[Exception]:
    """Train the runs, and give the errors of those that failed. A failure stops no other run."""
    surveys: dict[str, Hardware] = {}
    groups = {run.path.parent: run for run in runs}
    needs = {group: _needs(run, surveys) for group, run in groups.items()}
    trainable = tune.with_resources(RunTrial, lambda config: needs[config["run"].path.parent])
    quiet = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    quiet["RAY_AIR_NEW_OUTPUT"] = "0"  # that one prints a table, and a folder that is then deleted
    with tempfile.TemporaryDirectory() as storage, temporary_environment(quiet):
        results = tune.Tuner(
            trainable,
            param_space={"run": tune.grid_search([*runs]), "environment": environment | quiet},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
            ),
            run_config=tune.RunConfig(
                storage_path=storage,
                verbose=0,
                callbacks=[_Announcer(announce)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    return list(results.errors)


def _needs(run: Trial, surveys: dict[str, Hardware]) -> tune.PlacementGroupFactory:
    """Give a trial's resources, within one node's so that it can start. `surveys` is a cache."""
    request, spec = prepared(run.request)
    config = request.config
    if (device := config.learner.device) not in surveys:
        surveys[device] = inspect_cluster(config).hardware
    hardware = surveys[device]
    wants_gpu = hardware.gpu and (spec.has_images or insists_on_gpu(config))
    cpus = min(config.learner.threads or 1, hardware.node_cores)
    needs = {"CPU": cpus, "GPU": _GPU_SHARE * wants_gpu}
    if config.algo not in BASELINES:
        plan = make_plan(request, spec, 0, hardware, on_ray=False)
        needs["CPU"] = min(plan.learner_threads, hardware.node_cores)
        needs["memory"] = plan.agent.store().nbytes
    return tune.PlacementGroupFactory([needs])


def finish_sweep(
    waiting: Sequence[Trial], address: str | None, on_start: Callable[[], None] = lambda: None
) -> None:
    """Train the runs. `on_start` is called once Ray is up, so a refusal leaves nothing behind."""
    if not waiting:
        return
    numbers = count(1)

    def announce(run: Trial) -> None:
        if run.is_finished:
            name = f"{run.path.parent.name}/{run.path.name}"
            print(f"{next(numbers)}/{len(waiting)} {name}: {run.outcome}", flush=True)

    with ray_session(address or os.environ.get("RAY_ADDRESS")) as environment:
        on_start()
        errors = run_trials(waiting, environment, announce)
    if errors:
        raise RuntimeError(f"{len(errors)} of {len(waiting)} runs failed") from errors[0]
    if missing := [run for run in waiting if not run.is_finished]:
        raise RefusedError(
            f"{len(missing)} runs are not finished, such as {missing[0].path}. Run the same "
            f"command to go on. On a cluster, --out must be on storage that every node shares."
        )
