"""Trains a sweep's runs through Ray Tune.

A trial is a whole run in one process on one core. It starts no actors of its own, so trials cannot
deadlock by each holding a part of what they need.
"""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import ray
from ray import tune

from ...core.algorithms import RLLIB
from ...core.errors import RefusedError
from ...core.run_folder import RunFolder
from ...replay.sizing import replay_bytes
from ..planning import Hardware, insists_on_gpu, make_plan
from ..preparing import prepared
from ..signals import leave_shelter
from ..sweeps import SweptRun
from ..training import resume, train
from .placement import survey
from .session import temporary_environment

_GPU_SHARE = 0.25


class RunTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        os.environ.update(config["environment"])
        if not ray.get_gpu_ids():  # Ray leaves the GPUs visible to a trial that reserved none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        leave_shelter()

    def step(self) -> dict[str, Any]:
        run: SweptRun = self.config["run"]
        # Before the clock starts, or a process's first trial would pay for them.
        import_module("torch._dynamo")
        wiring = ".rllib" if run.request.config.family is RLLIB else "..local"
        import_module(wiring, __package__)
        if (run.path / "run.json").exists():  # cut short last time
            with suppress(RefusedError):
                if not run.is_stale:
                    return {"summary": resume(run.path, {}, local=True).summary, "done": True}
            with RunFolder(run.path).locked():  # set aside, out of sight of `compare`
                run.path.rename(run.path.with_name(f".{run.path.name}-{time.time_ns()}"))
        return {"summary": train(run.request, run.path, local=True).summary, "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Announcer(tune.Callback):
    def __init__(self, announce: Callable[[SweptRun], None]) -> None:
        self._announce = announce

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._announce(trial.config["run"])


def run_trials(
    runs: list[SweptRun], environment: dict[str, str], announce: Callable[[SweptRun], None]
) -> list[Exception]:
    """Gives the errors of those that failed. One failure does not stop the others."""
    surveys: dict[str, Hardware] = {}
    groups = {run.path.parent: run for run in runs}
    needs = {group: _needs(run, surveys) for group, run in groups.items()}
    trainable = tune.with_resources(RunTrial, lambda config: needs[config["run"].path.parent])
    quiet = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    with tempfile.TemporaryDirectory() as storage, temporary_environment(quiet):
        results = tune.Tuner(
            trainable,
            param_space={"run": tune.grid_search(runs), "environment": environment | quiet},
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


def _needs(run: SweptRun, surveys: dict[str, Hardware]) -> tune.PlacementGroupFactory:
    """Never more than one node has, so that no trial waits for ever. `surveys` is by device."""
    request, spec = prepared(run.request)
    config = request.config
    if (device := config.learner.device) not in surveys:
        surveys[device] = survey(config).hardware
    hardware = surveys[device]
    plan = make_plan(request, spec, 0, hardware, on_ray=False)
    wants_gpu = hardware.gpu and (plan.spec.has_pictures or insists_on_gpu(config))
    needs = {
        "CPU": min(plan.learner_threads, hardware.node_cores),
        "GPU": _GPU_SHARE * wants_gpu,
        "memory": replay_bytes(plan.config, plan.spec),
    }
    return tune.PlacementGroupFactory([needs])
