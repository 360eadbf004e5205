import csv
import re
import shutil

import pytest

from rollick.cli.main import main
from rollick.cluster.launch import train
from rollick.cluster.sweeps import plan_sweep

from helpers import request_for, summary_of

SWEEP = ("compare", "gridworld", "--algos", "q-learning,reinforce", "--steps", 3000, "--out", "out")


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three seeds each of a task that pays 1 or 7, and has a note that looks like markup."""
    folder = tmp_path_factory.mktemp("runs")
    for pay, note in ((1, "'<b>$_$</b>'"), (7, "plain")):
        for seed in range(3):
            script = (f"env.kwargs.episodes=[[{pay}]]", f"env.kwargs.note={note}")
            request = request_for("toy_envs:Scripted-v0", *script, "steps=200", f"seed={seed}")
            train(request, folder / f"{pay}-{seed}", local=True)
    return folder


def test_a_q_table_and_a_network_count_as_having_one_environment(tmp_path, capsys):
    for algo in ("q-learning", "apex"):
        request = request_for("cartpole", f"algo={algo}", "steps=1200", "eval.period_steps=500")
        train(request, tmp_path / "runs" / algo, local=True)
    assert main(["compare", str(tmp_path / "runs"), "--out", str(tmp_path / "out")]) == 0
    assert "The environments differ" not in capsys.readouterr().out


def test_finished_runs_give_a_self_contained_report(runs, tmp_path, capsys):
    assert main(["compare", str(runs), str(runs / "1-0"), "--out", str(tmp_path)]) == 0
    assert "note=plain beats apex env.kwargs.episodes=[[1]]" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert sources == ["data:image/png;base64,"] * len(list(tmp_path.glob("*.png"))) != []
    assert "&lt;b&gt;$_$" in page
    assert "<b>" not in page
    assert "The environments differ" in page
    scores = [(row["final_score"], row["seed"]) for row in rows_of(tmp_path / "runs.csv")]
    assert scores == [(pay, seed) for pay in ("1.0", "7.0") for seed in "012"]
    last = rows_of(tmp_path / "curves.csv")[-1]
    assert (last["steps"], last["score"], last["length"]) == ("200", "7.0", "1.0")


def test_what_would_mislead_or_overwrite_is_refused(runs, tmp_path, capsys):
    copy = shutil.copytree(runs / "1-0", tmp_path / "copy")
    assert main(["compare", str(runs), str(copy), "--out", str(tmp_path / "out")]) == 2
    assert "repeat a seed" in capsys.readouterr().err
    assert main(["compare", str(runs), "--out", str(copy)]) == 2
    assert "holds something other than a comparison" in capsys.readouterr().err
    (copy / "summary.json").unlink()
    assert main(["compare", str(copy), "--out", str(tmp_path / "out")]) == 2
    assert "is not a finished run" in capsys.readouterr().err


def test_a_swept_value_multiplies_only_the_algorithms_that_read_it(tmp_path):
    runs = plan_sweep("cartpole", {}, ["dqn", "reinforce"], range(2), {"n_step": [1, 3]}, tmp_path)
    assert [run.request.config.algo for run in runs] == ["dqn", "dqn", "reinforce"] * 2


@pytest.mark.slow
def test_a_sweep_runs_on_tune_and_goes_on_where_it_stopped(rollick, tmp_path):
    first = rollick(*SWEEP, "--seeds", 2).ends_with(0)
    assert "4 runs: 0 finished, 4 to train" in first.out
    assert first.processes() == []
    cut_short, *finished = sorted(tmp_path.glob("out/runs/*/seed-*/summary.json"))
    written = [path.stat().st_mtime_ns for path in finished]
    cut_short.unlink()

    assert "6 runs: 3 finished, 3 to train" in rollick(*SWEEP, "--seeds", 3).ends_with(0).out
    assert [path.stat().st_mtime_ns for path in finished] == written
    assert "Resuming from step 3,000" in cut_short.with_name("train.log").read_text()
    assert len(rows_of(tmp_path / "out/runs.csv")) == 6
    assert "6 finished, 0 to train" in rollick(*SWEEP, "--seeds", 3).ends_with(0).out


@pytest.mark.slow
def test_a_failing_trial_ends_the_sweep_with_its_error_after_the_others(rollick, tmp_path):
    words = ("toy_envs:Endless-v0", "eval.max_episode_steps=2", "--steps", 500, "--seeds", 1)
    run = rollick("compare", *words, "--sweep", "env.kwargs.raise_at=[40,9999]", "--out", "out")
    assert "the simulator caught fire" in run.ends_with(1).err
    assert "1 of 2 runs failed" in run.err


@pytest.mark.slow
def test_rllib_is_trained_and_scored_in_the_same_table(rollick, tmp_path):
    words = ("CartPole-v0", "--algos", "rllib-dqn,rllib-ppo", "--seeds", 1, "--steps", 1200)
    rollick("compare", *words, "--out", "out").ends_with(0)
    dqn, ppo = rows_of(tmp_path / "out/runs.csv")
    assert (dqn["configuration"], ppo["configuration"]) == ("rllib-dqn", "rllib-ppo")
    assert (dqn["final_episodes"], ppo["final_episodes"]) == ("100", "100")
    assert 1200 <= int(dqn["env_steps"]) < 1400
    assert float(ppo["final_score"]) > 40  # random play scores 22


@pytest.mark.slow
def test_rllibs_baselines_take_continuous_actions(rollick, tmp_path):
    words = ("Pendulum-v1", "eval.final_episodes=2", "--seeds", 1, "--steps", 1600, "--out", "out")
    rollick("compare", *words, "--algos", "rllib-ppo,rllib-sac").ends_with(0)
    scores = [summary_of(run)["score"]["mean_return"] for run in tmp_path.glob("out/runs/*/*")]
    assert [-2000 < score < 0 for score in scores] == [True, True]
    assert "Use rllib-sac or" in rollick("compare", *words, "--algos", "rllib-dqn").ends_with(2).err
