"""Metrics from `info`, the choice of the best policy by one, and held-out evaluation."""

import csv
import json
import math

import numpy as np
import pytest

import rollick as api
from rollick.analysis.comparison import Comparison
from rollick.analysis.policy import score_run
from rollick.analysis.report import write_report
from rollick.core.episode_info import MAX_METRICS, means_of, metrics_in
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder

from helpers import config_for, request_for, resume_locally, scalars_of, summary_of, train_locally

TOTALS = ("env.summed_metrics=[cost]", "env.averaged_metrics=[load]")
SMALL = ("steps=600", "eval.period_steps=200", "replay.warmup_steps=100", "eval.clips=0")
SMALL += ("actors.envs=2", "actors.chunk_steps=16", "network.hidden=[16]")
EXACT = {"profit": -99, "is_success": 1, "cost": 10, "load": 2.5}


def trained(path, *words, target="metric_envs:Ledger"):
    return train_locally(request_for(target, *SMALL, *words), path)


def check_exact(run):
    charts = scalars_of(run)
    for name, value in EXACT.items():
        assert summary_of(run)["score"]["metrics"][name] == value
        for kind in ("train", "eval"):
            assert {point.value for point in charts[f"metrics/{kind}/{name}"]} == {value}


def test_only_finite_numbers_and_flags_under_plain_names_are_metrics():
    odd = {"nan": math.nan, "big": 10**400, "text": "1", "row": np.ones(2), 3: 3, "a\nb": 1}
    plain = {"flag": np.True_, "one": np.ones(1), "episode": {"r": 2, "deeper": {"x": 1}}}
    assert metrics_in(odd | plain) == {"flag": True, "one": 1.0, "episode.r": 2.0}
    assert metrics_in(None) == {}


def test_a_missing_flag_is_false_and_a_missing_number_is_left_out():
    infos, metrics = [{"won": True, "time": 4.0}, {}, {}, {"time": 8.0}], Metrics()
    assert means_of(infos) == {"won": 0.25, "time": 6}
    for info in infos:
        (one := Metrics()).add_episode(0, 1, info)
        metrics.merge(one)
    assert [metrics.means()[f"metrics/train/{name}"] for name in ("won", "time")] == [0.25, 6]


@pytest.mark.parametrize("words", [(), ("env.processes=true",)])
def test_each_figure_is_exact_and_stays_so_after_a_resume(tmp_path, words):
    trained(tmp_path, *TOTALS, *words)
    resume_locally(tmp_path, "steps=1200")
    check_exact(tmp_path)
    capped = score_run(RunFolder(tmp_path), "best", 3, 0, {"eval.max_episode_steps": 2})
    assert (capped.capped, capped.metrics["cost"]) == (3, 3)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_gives_the_same_figures(tmp_path, mode):
    trained(tmp_path, *TOTALS, f"env.kwargs.mode={mode}", target="metric_envs:vector")
    check_exact(tmp_path)


@pytest.mark.slow
def test_the_figures_are_exact_on_ray(rollick, tmp_path):
    words = ("metric_envs:Ledger", *SMALL, *TOTALS, "--actors", 2, "--out", "run")
    assert "profit -99.00" in rollick("train", *words).ends_with(0).out
    rollick("resume", "run", "--steps", 1500).ends_with(0)
    check_exact(tmp_path / "run")


def test_endless_new_keys_are_bounded_and_a_key_stays_text(tmp_path):
    for seed in (0, 1):
        summary = trained(tmp_path / str(seed), "env.kwargs.odd=true", f"seed={seed}")
    assert len(summary["score"]["metrics"]) <= MAX_METRICS
    names = {tag.split("/", 2)[2] for tag in scalars_of(tmp_path / "1") if tag[:8] == "metrics/"}
    assert len(names) == MAX_METRICS and not names & {"nan", "text", "row", "3"}
    page = write_report(Comparison([tmp_path / "0", tmp_path / "1"]), tmp_path).read_text()
    assert "=cmd()/../&lt;b&gt;" in page and "<b>" not in page
    with (tmp_path / "runs.csv").open() as file:
        assert [row["metrics.=cmd()/../<b>"] for row in csv.DictReader(file)] == ["7.0"] * 2


def test_the_metric_picks_the_best_policy_though_the_return_disagrees(tmp_path):
    """Learning raises both the return and `risk`."""
    seen = []
    settings = {"eval.metric": "risk", "eval.goal": "lowest", "eval.period_steps": 300}
    settings |= {"eval.clips": 0, "eval.least_steps": 0, "eval.epsilon": 0.1, "gamma": 0}
    settings |= {"algo": "q-learning", "learner.learning_rate": 0.01, "actors.chunk_steps": 16}
    note = lambda evaluation: seen.append(evaluation.metrics["risk"])  # noqa: E731
    api.train(
        "metric_envs:Ledger", settings, steps=3000, local=True, out=tmp_path, callbacks=[note]
    )
    saved = RunFolder(tmp_path).checkpoints().newest_state()["evaluation"]["tracker"]
    assert min(seen) < max(seen)
    assert -saved["best_mean"] <= seen[-1]
    assert saved["best"]["version"] == summary_of(tmp_path)["best_policy_updates"]


@pytest.mark.parametrize(("mark", "reason"), [(-98, "solved"), (-100, "steps")])
def test_solved_is_in_the_metrics_own_units_and_direction(tmp_path, mark, reason):
    words = ("eval.metric=profit", "eval.goal=lowest", f"eval.solved_score={mark}")
    assert trained(tmp_path, *words)["stop_reason"] == reason


def test_a_threshold_for_returns_does_not_apply_to_a_metric():
    assert config_for("cartpole", "eval.metric=x").eval.solved_score is None


def test_a_metric_that_never_appears_is_refused_with_those_that_do(tmp_path):
    with pytest.raises(api.RefusedError, match=r"cost, is_success, .*did you mean 'profit'"):
        trained(tmp_path, "eval.metric=proft")
    assert resume_locally(tmp_path, "eval.metric=profit")["env_steps"] == 600


def test_evaluation_has_its_own_environment_and_a_command_changes_nothing(rollick, tmp_path):
    run, wrappers = tmp_path / "run", "[{TimeLimit: {max_episode_steps: 3}}]"
    score = trained(run, "eval.env.kwargs.profit=5", f"eval.env.wrappers={wrappers}")["score"]
    assert (score["metrics"]["profit"], set(score["lengths"])) == (5, {3})
    assert {point.value for point in scalars_of(run)["metrics/train/profit"]} == {-99}
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    other = rollick("eval", "run", "env.kwargs.profit=7", "env.wrappers=[]", "--json").ends_with(0)
    score = json.loads(other.out)
    assert (score["metrics"]["profit"], set(score["lengths"])) == (7, {4})
    assert {path: path.read_bytes() for path in before} == before
    for overrides, reason in (({"gamma": 1}, "gamma cannot"), ({"env.kwargs.places": 9}, "state")):
        with pytest.raises(api.RefusedError, match=reason):
            score_run(RunFolder(run), "best", 1, 0, overrides)

    size = summary_of(run)["replay_size"]
    assert resume_locally(run, "eval.env.kwargs.profit=6", "steps=900")["replay_size"] > size
    assert "eval.env.kwargs.profit. Earlier scores no longer" in (run / "train.log").read_text()


def test_a_held_out_environment_with_other_spaces_is_refused_before_the_run(tmp_path):
    with pytest.raises(api.RefusedError, match=r"eval\.env.*state is int64 .*\[9\]"):
        trained(tmp_path / "run", "eval.env.kwargs.places=9")
    assert not (tmp_path / "run").exists()
