"""The Ray backend, on one real cluster with two CPUs and a logical GPU."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import ray
import torch

from rollick.cluster import placement
from rollick.cluster.backend import RayBackend
from rollick.cluster.placement import inspect_cluster, reserve
from rollick.cluster.session import private_ray
from rollick.cluster.sweeps import plan_sweep
from rollick.cluster.tuning import RunTrial, _needs
from rollick.core.errors import RefusedError
from rollick.envs.probe import probe
from rollick.training.coordinator import Coordinator
from rollick.training.planning import local_plan

from helpers import request_for, summary_of, wait_until


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
        with private_ray(cores=2):
            yield ray.get_runtime_context().gcs_address


@pytest.fixture(autouse=True)
def idle_cluster(cluster):
    wait_until(lambda: ray.available_resources().get("CPU") == 2)


@pytest.fixture
def working_gpu(monkeypatch):
    monkeypatch.setattr(placement, "_first_working_gpu", lambda nodes: (nodes[0], None))


@contextmanager
def on_ray(*overrides):
    """Whatever it reserves, the learner computes on the CPU."""
    request = request_for("cartpole", *overrides)
    reservation = reserve(request, probe(request.config.env), time.time(), None)
    reservation.plan = replace(reservation.plan, gpu=False)
    with RayBackend(reservation, {}) as backend:
        yield Coordinator(backend)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that torch cannot use")
def test_a_gpu_that_torch_cannot_use_gets_the_cpus_plan_or_a_refusal(monkeypatch):
    request = request_for("breakout", "replay.capacity=1e4")
    reservation = reserve(request, probe(request.config.env), time.time(), None)
    reservation.release()
    assert (reservation.plan.gpu, reservation.plan.config.learner) == (
        False,
        request.config.learner,
    )
    assert "Training on the CPU: there is a GPU, but torch" in reservation.plan.notices[0]
    monkeypatch.setenv("ROLLICK_REQUIRE_GPU", "1")
    with pytest.raises(RefusedError, match="Ray counts one, but torch"):
        inspect_cluster(request.config, queueing=True)
    with pytest.raises(RefusedError, match="needs a GPU"):
        local_plan(request, reservation.plan.spec, 0)


@pytest.mark.parametrize(("target", "gpus"), [("cartpole", 0), ("breakout", 0.25)])
def test_a_trial_sees_a_gpu_only_if_it_reserved_one(tmp_path, working_gpu, target, gpus):
    def visible():
        RunTrial.setup(None, {"environment": {}})
        return os.environ.get("CUDA_VISIBLE_DEVICES")

    (run,) = plan_sweep(target, {}, [], range(1), {}, tmp_path)
    assert _needs(run, {}).required_resources.get("GPU", 0) == gpus
    task = ray.remote(num_gpus=gpus, max_calls=1)(visible)
    assert ray.get(task.remote()) == ("0" if gpus else "")


def test_the_learner_alone_asks_for_the_gpu_and_snapshots_are_host_arrays(working_gpu):
    def resources(managed):
        ask = managed.actor.__ray_call__.remote(
            lambda _: ray.get_runtime_context().get_assigned_resources()
        )
        return ray.get(ask)

    with on_ray("actors.count=2") as parts:
        parts.start()
        assert resources(parts._learner)["GPU"] == 1
        assert not any("GPU" in resources(a) for a in (parts._store, *parts._rollouts))
        reserved = resources(parts._store)["memory"]
        assert reserved == parts.plan.agent.store().nbytes

        wait_until(lambda: parts.advance() and parts.published().version > 0)
        snapshot = parts.published()
        arrays = [*snapshot.online.values(), *snapshot.target.values()]
        assert {type(array) for array in arrays} == {np.ndarray}


def test_the_other_parts_give_way_to_the_learner():
    def niceness(managed):
        return ray.get(managed.actor.__ray_call__.remote(lambda _: os.nice(0)))

    with on_ray("actors.count=1") as parts:
        parts.start()
        wait_until(lambda: parts.advance().counts.updates and parts._evaluator.is_built)
        assert niceness(parts._learner) < min(map(niceness, (parts._store, *parts._rollouts)))


@pytest.mark.parametrize("actors", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_the_ratio_holds_with_a_slow_learner_and_actors_get_new_weights(actors):
    slow_learner = "learner.batch_size=32"
    with on_ray(f"actors.count={actors}", "replay.samples_per_step=8", slow_learner) as parts:
        parts.start()
        while (report := parts.advance()).status.env_steps < 13_000:
            if report.metrics.counts["actors/weight_lag_updates"]:
                assert report.metrics.means()["actors/weight_lag_updates"] < 1500
        assert report.status.samples / (report.status.env_steps - 1000) == pytest.approx(8, rel=0.1)


@pytest.mark.slow
def test_on_policy_rounds_use_every_actor_and_only_the_current_weights():
    """The queue drops a trajectory that was played by any other version."""
    with on_ray("algo=actor-critic", "actors.count=2", "steps=2560") as parts:
        parts.start()
        wait_until(lambda: parts.advance().status.exhausted)
        wait_until(lambda: parts.advance() and parts.published().version == 2560 / (2 * 128))


def test_more_actors_than_the_cluster_can_hold_are_refused():
    refusal = pytest.raises(RefusedError, match=r"need 2\.6 CPUs, and 2 are available")
    with refusal, on_ray("actors.count=12"):
        pass


def test_a_busy_cluster_says_needed_against_free(monkeypatch, working_gpu):
    with on_ray():
        monkeypatch.setattr("rollick.cluster.placement._RESERVATION_SECONDS", 1)
        with pytest.raises(RefusedError, match=r"needs 2 CPUs, 1 GPUs.*has 0 CPUs"), on_ray():
            pass


@pytest.mark.slow
def test_a_run_joins_a_cluster_and_leaves_it_running(cluster, rollick, tmp_path):
    rollick("train", "cartpole", "--steps", 2000, "--address", cluster, "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["updates"] == 125
    wait_until(lambda: ray.available_resources().get("GPU") == 1)
