import json
import os
import pkgutil
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from rollick.cluster.launch import train

from helpers import request_for, scalars_of, summary_of

SHORT = ("train", "cartpole", "--local", "eval.clips=0", "--steps", "6000")


def test_a_local_run_repeats_to_the_bit_and_needs_no_ray(rollick, tmp_path):
    without_ray = tmp_path / "without-ray"
    without_ray.mkdir()
    (without_ray / "ray.py").write_text("raise ImportError('no Ray here')")
    runs = [
        rollick(*SHORT, "--actors", 2, "--out", "a", env={"PYTHONPATH": str(without_ray)}),
        rollick(*SHORT, "--actors", 2, "--out", "other-seed", "--seed", 1),
    ]
    for run in runs:
        run.ends_with(0)
    rollick("train", "a/config.yaml", "--local", "--out", "b").ends_with(0)

    def results(name):
        policies = [path.read_bytes() for path in sorted((tmp_path / name / "policies").iterdir())]
        curve = [(event.step, event.value) for event in scalars_of(tmp_path / name)["score/eval"]]
        return policies, curve, summary_of(tmp_path / name)["score"]

    assert results("a") == results("b") != results("other-seed")
    summary = summary_of(tmp_path / "a")
    counts = [summary[key] for key in ("env_steps", "updates", "samples", "replay_size")]
    assert (counts, summary["stop_reason"]) == ([6000, 625, 80_000, 6000], "steps")


@pytest.mark.parametrize("algo", ["dqn", "q-learning", "reinforce", "actor-critic"])
def test_each_algorithm_repeats_to_the_bit_and_keeps_to_its_budget(tmp_path, algo):
    request = request_for(
        "cartpole", f"algo={algo}", "steps=1500", "actors.count=2", "eval.clips=0"
    )
    first, second = (train(request, tmp_path / name, local=True) for name in "ab")
    policy = "policies/last.safetensors"
    assert (first.path / policy).read_bytes() == (second.path / policy).read_bytes()
    assert first.summary["env_steps"] == 1500
    assert first.summary["updates"] > 3
    assert {"score/train", "score/eval", "learner/loss"} <= set(scalars_of(first.path))


def test_a_time_budget_ends_the_run_and_the_output_says_what_to_do_next(rollick, tmp_path):
    run = rollick("train", "gridworld", "--minutes", "0.001", "--local", "--out", "it's 2; b")
    assert """tensorboard --logdir 'it'"'"'s 2; b'\n""" in run.ends_with(0).out
    assert "\x1b" not in run.out
    assert summary_of(tmp_path / "it's 2; b")["stop_reason"] == "minutes"
    assert "Reached the time budget" in (tmp_path / "it's 2; b/train.log").read_text()


@pytest.mark.parametrize(
    ("slowed", "part", "setting"),
    [
        ("rollick.agents.dqn.DQNTrainer.update", "learner", "replay.samples_per_step"),
        ("rollick.envs.gym_batch.GymBatch.step", "actors", "--actors"),
    ],
)
def test_the_closing_lines_name_the_bottleneck(
    tmp_path, monkeypatch, capsys, slowed, part, setting
):
    usual = pkgutil.resolve_name(slowed)
    monkeypatch.setattr(slowed, lambda *given: time.sleep(0.03) or usual(*given))
    words = ("steps=600", "replay.warmup_steps=200", "eval.final_episodes=1", "eval.clips=0")
    train(request_for("cartpole", *words, "eval.max_episode_steps=1"), tmp_path, local=True)
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.startswith(f"Bottleneck:  the {part}, busy")
    assert setting in line


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rollick", *SHORT]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux reports that the other end has closed
        while data := os.read(ours, 4096):
            shown += data
    assert process.wait() == 0
    assert "━" in shown.decode()
    assert "steps/s | 0:00:00 left" in shown.decode()


def test_eval_prints_json_alone_and_a_seed_repeats(rollick):
    rollick(*SHORT, "--out", "run").ends_with(0)
    runs = [rollick("eval", "run", "--json", "--episodes", 7, "--seed", s) for s in (1, 1, 2)]
    first, again, other = (json.loads(run.ends_with(0).out) for run in runs)
    assert first == again != other
    assert first["mean_return"] == pytest.approx(sum(first["returns"]) / 7)
    assert "of the last policy" in rollick("eval", "run", "--last").ends_with(0).out


def test_a_used_folder_is_never_overwritten(rollick, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/notes.txt").write_text("mine")
    assert (
        "used is already in use" in rollick("train", "cartpole", "--out", "used").ends_with(2).err
    )
    assert [path.read_text() for path in (tmp_path / "used").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "cartpole", "--seed", "3", "gama=0.9"], "did you mean 'gamma'"),
        (["train", "cartpole", "--steps", "0"], "steps=0"),
        (["train", "cartpol"], "did you mean 'cartpole'"),
        (["train", "missing.yaml"], "cannot read missing.yaml"),
        (["train", "breakout", "replay.capacity=1e10"], "GiB is available"),
        (["train", "cartpole", "--actors", "5000"], "CPUs"),
        (["train", "cartpole", "--out", "ray.py/run"], "cannot create ray.py/run"),
        (["train", "breakout", "--algo", "q-learning"], "images have too many states"),
        (["train", "Acrobot-v1", "--algo", "q-learning"], "needs table.bins"),
        (["compare", "cartpole", "--algos", "apex,dqm"], "did you mean 'dqn'"),
        (["compare", "cartpole", "--sweep", "gamma=0.9"], "needs a list of values"),
        (["compare", "cartpole", "--sweep", "gamma=[0.9,1.5]"], "gamma=1.5"),
        (["compare", "cartpole", "--algos", "reinforce", "n_step=3"], "not used by reinforce"),
        (["compare", "breakout", "--algos", "apex,q-learning"], "too many states"),
        (["compare", "."], "is not a run folder, and holds none"),
        (["play", ".", "--to", "game.avi"], "should end in .gif or .mp4"),
        (["eval", "."], "is not a run folder"),
        (["resume", "."], "is not a run folder"),
        (["eval", ".", "--episodes", "0"], "--episodes"),
    ],
)
def test_bad_input_is_refused_before_ray_starts(rollick, tmp_path, words, message):
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    run = rollick(*words).ends_with(2)
    assert message in run.err
    assert "Traceback" not in run.err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "backend", [("--local",), pytest.param((), marks=pytest.mark.slow)], ids=["local", "ray"]
)
def test_a_plain_run_imports_nothing_of_the_service(rollick, backend):
    program = (sys.executable, "-X", "importtime", "-m", "rollick")
    words = ("train", "cartpole", "--steps", 100, "eval.clips=0", *backend)
    imported = rollick(*words, program=program).ends_with(0).err
    assert "rollick.cluster.launch" in imported
    assert "rollick.cluster.service" not in imported
