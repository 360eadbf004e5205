"""Callbacks, the calls that they make on environments, and stopping on a plateau."""

import threading

import pytest

import rollick as api

from helpers import checkpoint_of, scalars_of, summary_of

SMALL = {"eval.period_steps": 200, "replay.warmup_steps": 100, "eval.clips": 0}
SMALL |= {"eval.least_steps": 0, "actors.envs": 2, "actors.chunk_steps": 16, "steps": 1000}


def trained(path, *functions, target="metric_envs:Ledger", **settings):
    settings = SMALL | {key.replace("__", "."): value for key, value in settings.items()}
    return api.train(target, settings, local=True, out=path, callbacks=functions)


def last_level(run, kind="train"):
    return scalars_of(run)[f"metrics/{kind}/level"][-1].value


def test_a_callback_hears_each_evaluation_with_a_policy_that_acts_and_can_stop_the_run(tmp_path):
    heard, lock = [], threading.Lock()  # which cannot be pickled

    def callback(evaluation):
        with lock:
            heard.append((evaluation.steps, evaluation.score, evaluation.metrics["profit"]))
        assert sum(map(evaluation.policy.act, range(4))) == evaluation.score
        if len(heard) == 2:
            evaluation.stop()

    run = trained(tmp_path, callback)
    assert heard == [(point.step, point.value, -99) for point in scalars_of(tmp_path)["score/eval"]]
    assert (run.summary["stop_reason"], run.metrics["profit"]) == ("callback", -99)
    assert run.summary["env_steps"] < 600


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env__processes": True},
        {"target": "metric_envs:vector", "env__kwargs__mode": "SameStep"},
    ],
)
def test_every_training_copy_gets_each_call_once_also_after_a_resume(tmp_path, settings):
    def twice(evaluation):
        if evaluation.steps < 500:
            evaluation.call_envs("add_levels", 1, times=10)

    trained(tmp_path, twice, **settings)
    assert (last_level(tmp_path), last_level(tmp_path, "eval")) == (20, 0)
    api.resume(tmp_path, steps=1300, local=True)
    assert {p.value for p in scalars_of(tmp_path)["metrics/train/level"] if p.step > 1000} == {20}


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_an_error_in_a_callback_saves_the_run_first(tmp_path, error):
    def failing(_):
        raise error

    with pytest.raises(error):
        trained(tmp_path, failing)
    assert checkpoint_of(tmp_path).state["store"]["steps"] == summary_of(tmp_path)["env_steps"] > 0


@pytest.mark.parametrize("processes", [False, True])
def test_a_call_that_fails_is_named_and_does_not_spoil_a_resume(tmp_path, processes):
    with pytest.raises(
        api.RefusedError, match="called 'add_level', which the environment does not"
    ):
        trained(tmp_path, lambda each: each.call_envs("add_level", 1), env__processes=processes)
    assert api.resume(tmp_path, local=True).summary["env_steps"] == 1000


def test_a_callback_that_cannot_be_loaded_is_refused_before_the_run(tmp_path):
    with pytest.raises(api.RefusedError, match="metric_envs:missing is no class or function"):
        trained(tmp_path / "run", callbacks=["metric_envs:missing"])
    assert not (tmp_path / "run").exists()


def test_a_plateau_stops_the_run(tmp_path):
    run = trained(tmp_path, eval__metric="profit", eval__patience=2, steps=10**6)
    assert (run.summary["stop_reason"], run.summary["env_steps"] < 800) == ("plateau", True)


@pytest.mark.slow
def test_on_ray_a_restarted_actor_gets_the_calls_so_far(rollick, tmp_path):
    log = tmp_path / "levels"
    words = (f"env.kwargs.log={log}", "eval.env.kwargs.log=null", "eval.clips=0", "steps=1e9")
    words += ("callbacks=[metric_envs:raise_the_level]", "--actors", 1, "--out", "run")
    run = rollick("train", "metric_envs:Ledger", *words)

    def levels():
        return [int(word) for word in log.read_text().split()[:-1]] if log.exists() else []

    run.wait_for(lambda: max(levels(), default=0) >= 2)
    run.actors("Rollout")[0].kill()
    run.wait_for_output("Restarting rollout actor")
    reached = max(levels())
    run.wait_for(lambda: max(levels()) >= reached + 2)
    run.process.terminate()
    run.ends_with(143)
    assert levels() == sorted(levels())
    assert max(levels()) <= len(checkpoint_of(tmp_path / "run").state["env_calls"])
