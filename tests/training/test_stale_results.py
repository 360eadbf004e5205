"""What a run reports is true of the task as it is now, and says how far it can be trusted."""

import csv
import json
import signal
import time

import numpy as np
import pytest

import rollick as api
from rollick.cli.main import main
from rollick.cluster.sweeps import plan_sweep
from rollick.core.scores import Score, format_score
from rollick.core.user_code import forget_edited_files
from rollick.training.evaluation import episodes_to_add

import untidy_envs as untidy
from helpers import SUPPORT, checkpoint_of, scalars_of, status_of, summary_of

slow = pytest.mark.slow
QUICK = {"eval.least_steps": 0, "eval.clips": 0, "gamma": 0.5, "eval.period_steps": 500}
BACKENDS = pytest.mark.parametrize(
    "backend", [("--local",), pytest.param((), marks=slow)], ids=["local", "ray"]
)


@pytest.fixture
def code(tmp_path):
    text = (SUPPORT / "untidy_envs.py").read_text()
    (tmp_path / "mine.py").write_text(text.partition("class Rescaled")[0])
    return tmp_path / "mine.py"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def solved_run(code):
    settings = QUICK | {"eval.solved_score": 5}
    run = api.train(f"{code}:Signal", settings, steps=6000, local=True, out=code.parent / "run")
    assert run.summary["stop_reason"] == "solved"
    return run


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=slow)], ids=["local", "ray"])
@pytest.mark.parametrize("change", ["env.kwargs.prize", "the environment's code"])
def test_nothing_of_the_old_task_counts_for_a_changed_one(code, capsys, change, local):
    run, settings = solved_run(code), {}
    before, old_best = (
        run.summary["env_steps"],
        (run.path / "policies/best.safetensors").read_bytes(),
    )
    if change == "env.kwargs.prize":
        settings = {change: -1}
    else:
        edit(code, "return self.prize *", "return -self.prize *")
    again = api.resume(run, settings, local=local)

    assert f"Changed since the last checkpoint: {change}." in capsys.readouterr().out
    assert (again.summary["stop_reason"], again.score) == ("steps", 0)
    assert again.summary["replay_size"] == 6000 - before
    rewards = [s.rows["reward"] for s in checkpoint_of(run.path).segments() if "reward" in s.rows]
    assert np.concatenate(rewards).max() == 0
    epsilons = scalars_of(run.path)["actors/epsilon"]
    settled = min(event.value for event in epsilons)
    # On Ray, one point may be the mean over all the new steps.
    assert max(event.value for event in epsilons if event.step > before) > 1.2 * settled
    assert (run.path / f"policies/best-until-{before}.safetensors").read_bytes() == old_best


def test_comments_and_layout_are_no_change(code, capsys):
    run = solved_run(code)
    edit(code, "return self.prize *", "# Why.\n\n        return (self.prize)  *")
    assert api.resume(run, local=True).summary["stop_reason"] == "solved"
    assert "Changed" not in capsys.readouterr().out


def test_one_setting_keeps_the_replay_for_one_change(code):
    run = solved_run(code)
    kept = api.resume(run, {"env.kwargs.prize": 2, "replay.keep_if_changed": True}, local=True)
    assert kept.summary["replay_size"] == kept.summary["env_steps"] > run.summary["env_steps"]
    steps = kept.summary["env_steps"] + 50
    assert (
        api.resume(run, {"env.kwargs.prize": 3}, steps=steps, local=True).summary["replay_size"]
        == 50
    )


def test_a_solved_run_is_scored_anew_under_other_rules(code):
    run = solved_run(code)
    again = api.resume(run, {"eval.max_episode_steps": 2}, local=True)
    assert (again.summary["stop_reason"], again.summary["replay_size"]) == ("steps", 6000)


def test_eval_and_compare_tell_old_code_from_new(code, capsys):
    old = solved_run(code)
    edit(code, "return self.prize *", "return -100 * self.prize *")
    new = api.train(
        f"{code}:Signal",
        QUICK | {"eval.solved_score": 5},
        steps=6000,
        local=True,
        out=code.parent / "new",
    )
    assert main(["eval", str(old.path)]) == 0
    assert "code has changed since training" in capsys.readouterr().err
    assert main(["compare", str(old.path), str(new.path), "--out", str(code.parent / "out")]) == 0
    assert "The environments differ" in capsys.readouterr().out


def test_a_sweep_gets_new_folders_when_the_code_or_a_default_changes(code, monkeypatch):
    def folder():
        (run,) = plan_sweep(f"{code}:Signal", {}, [], range(1), {}, code.parent)
        return run.path

    folders = [folder(), folder()]
    edit(code, "length = 5", "length = 6")
    forget_edited_files()
    folders.append(folder())
    monkeypatch.setattr("rollick.core.config.defaults._FEW_ACTIONS", 1)
    assert len({*folders, folder()}) == 3


@slow
def test_a_sweep_trains_again_on_edited_code_and_keeps_the_earlier_runs(rollick, tmp_path, code):
    def scores():
        words = ("mine.py:Signal", "gamma=0", "eval.least_steps=0", "--steps", 2000, "--seeds", 2)
        rollick("compare", *words, "--out", "out").ends_with(0)
        with (tmp_path / "out/runs.csv").open() as file:
            return [float(row["final_score"]) for row in csv.DictReader(file)]

    assert scores() == [5, 5]
    edit(code, "return self.prize *", "return -100 * self.prize *")
    assert scores() == [0, 0]
    assert len(list(tmp_path.glob("out/runs/*/seed-*/summary.json"))) == 4


def test_a_run_that_ends_in_its_warm_up_says_that_nothing_was_learnt(tmp_path, capsys):
    settings = QUICK | {"env.kwargs.step_seconds": 0.001, "replay.warmup_steps": 50_000}
    api.train(untidy.Signal, settings, minutes=0.01, local=True, out=tmp_path)
    said = capsys.readouterr().out
    assert "Nothing was learnt: the run ended before the end of the warm-up" in said
    assert "Best policy" not in said
    main(["eval", str(tmp_path)])
    assert "is untrained" in capsys.readouterr().err


@pytest.mark.parametrize(("env", "same"), [(untidy.Fixed, True), (untidy.Signal, False)])
def test_one_episode_is_not_called_ten(tmp_path, capsys, env, same):
    run = api.train(env, QUICK, steps=2000, local=True, out=tmp_path)
    assert run.summary["score"]["returns"] == [5] * 10
    assert ("were all the same" in capsys.readouterr().out) == same
    main(["eval", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["all_the_same"] == same


def test_a_rough_closing_score_gets_more_episodes_and_a_tiny_one_its_digits(tmp_path, capsys):
    settings = QUICK | {"env.kwargs.prize": 1e-9}
    score = api.train(untidy.Lottery, settings, steps=8000, local=True, out=tmp_path).summary[
        "score"
    ]
    assert score["episodes"] > 40
    assert score["standard_error"] < 0.08 * score["mean_return"]
    assert f"policy: {score['mean_return']:.2e} +/- " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("share", "env_steps", "seconds", "episodes"),
    [
        (0.25, 0, 99, 0),
        (0.05, 10**6, 99, 30),
        (0.01, 0, 99, 6),
        (0.01, 2000, 99, 20),
        (0.01, 0, 2, 4),
    ],
)
def test_the_extra_episodes_are_bounded_by_need_by_steps_and_by_time(
    share, env_steps, seconds, episodes
):
    score = Score([8, 12], [10, 10], capped=0, epsilon=0, seconds=1)  # 10 +/- 2
    assert episodes_to_add(score, share, env_steps, seconds) == episodes


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0, 0, "0.00"),
        (194.321, 21, "194.32"),
        (-0.07123, 0.01, "-0.0712"),
        (3.3e-9, 0, "3.30e-09"),
        (1000.00123, 0.0002, "1000.0012"),
        (5, 1e-16, "5.00"),
        (2e20, 0, "2.00e+20"),
    ],
)
def test_a_score_shows_its_significant_digits(value, error, text):
    assert format_score(value, error) == text


@slow
def test_the_chart_shows_no_speed_that_a_slow_environment_cannot_have(rollick, tmp_path):
    words = ("untidy_envs:Signal", "env.kwargs.step_seconds=0.03", "env.processes=false")
    words += ("eval.least_steps=0",)
    rollick("train", *words, "--actors", 1, "--steps", 1100, "--out", "run").ends_with(0)
    speeds = [event.value for event in scalars_of(tmp_path / "run")["speed/steps_per_second"]]
    assert 25 < max(speeds) < 36


@slow
@BACKENDS
def test_a_pause_is_not_taken_for_training(rollick, tmp_path, backend):
    words = ("untidy_envs:Signal", "eval.least_steps=0", "--minutes", 0.5, "--out", "run")
    began, run = time.monotonic(), rollick("train", *words, *backend)
    run.wait_for(lambda: status_of(tmp_path / "run").get("env_steps"))
    run.process.send_signal(signal.SIGSTOP)
    time.sleep(30)
    run.process.send_signal(signal.SIGCONT)
    run.ends_with(0)
    assert time.monotonic() - began > 54  # up to 3 s are kept for the closing score
    assert summary_of(tmp_path / "run")["training_seconds"] < 31
    rates = [event.value for event in scalars_of(tmp_path / "run")["learner/learning_rate"]]
    assert sum(rate > 2e-4 for rate in rates) > len(rates) / 2  # it falls to 1e-4 at the end
