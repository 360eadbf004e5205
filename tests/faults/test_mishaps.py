"""Everyday mishaps cost nothing, and end in one clear line at worst."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import rollick as api
from rollick.agents.registry import restore_config
from rollick.cli.main import main
from rollick.cluster.addresses import JOB_VARIABLE
from rollick.cluster.service.hooks import ServiceHooks
from rollick.cluster.service.job_specs import load_job_spec
from rollick.core.config.loading import parse_overrides, settings_of
from rollick.core.storage.run_folder import RunFolder
from rollick.training.signals import StopRequest
from rollick.training.status_reporter import StatusReporter

from helpers import SUPPORT, config_for, saved_steps, summary_of, with_fault

slow = pytest.mark.slow
BACKENDS = pytest.mark.parametrize(
    "backend", [("--local",), pytest.param((), marks=slow)], ids=["local", "ray"]
)
SIGNAL = ("train", "untidy_envs:Signal", "eval.least_steps=0", "--out", "run")


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@BACKENDS
@pytest.mark.parametrize("mishap", ["deleted", "renamed"])
def test_a_run_never_writes_into_its_successor(rollick, tmp_path, mishap, backend):
    first = rollick(*SIGNAL, "--steps", "1e9", "recovery.checkpoint_seconds=0.1", *backend)
    first.wait_for(lambda: saved_steps(tmp_path / "run") > 0)
    first.process.send_signal(signal.SIGSTOP)
    if mishap == "deleted":
        shutil.rmtree(tmp_path / "run")
    else:
        (tmp_path / "run").rename(tmp_path / "moved")
    api.train(
        "gridworld",
        {"eval.clips": 0},
        algo="q-learning",
        steps=200,
        local=True,
        out=tmp_path / "run",
    )
    successors = files_of(tmp_path / "run")
    first.process.send_signal(signal.SIGCONT)

    (line,) = first.ends_with(1).err.splitlines()
    assert "run was deleted or moved" in line
    assert files_of(tmp_path / "run") == successors
    assert first.processes() == []
    if mishap == "renamed":
        assert saved_steps(tmp_path / "moved") == summary_of(tmp_path / "moved")["env_steps"]


def test_a_kill_before_there_is_a_run_leaves_a_folder_to_train_into(rollick, tmp_path):
    words = (*SIGNAL, "--steps", 100, "--local")
    dying = with_fault("rollick.core.storage.run_folder:RunFolder.write_json", "die")
    rollick(*words, env=dying).ends_with(-signal.SIGKILL)
    assert "Train into it again" in rollick("resume", "run").ends_with(2).err
    rollick(*words).ends_with(0)


def test_a_users_own_config_is_not_taken_for_such_a_leftover(tmp_path):
    (tmp_path / "config.yaml").write_text("preset: cartpole")
    with pytest.raises(api.RefusedError, match="already in use"):
        api.train(tmp_path / "config.yaml", out=tmp_path)


def test_a_reader_that_leaves_early_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "rollick", "runs", SUPPORT]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize("words", [("export", "model.pt2"), ("play", "play.gif")], ids=" ".join)
def test_an_unwritable_folder_is_named(tmp_path, capsys, words):
    api.train(
        "gridworld", {"eval.clips": 0}, algo="q-learning", steps=200, local=True, out=tmp_path
    )
    assert main([words[0], str(tmp_path), "--to", f"/proc/{words[1]}"]) == 2
    assert capsys.readouterr().err.startswith(f"rollick: cannot write /proc/{words[1]}: ")


@pytest.mark.parametrize("source", ["format-3", "new"])
def test_a_damaged_policy_is_never_scored_and_resume_mends_it(tmp_path, capsys, source):
    run = tmp_path / "run"
    if source == "new":
        api.train("wild_envs:Thermostat", {"eval.least_steps": 0}, steps=300, local=True, out=run)
    else:
        shutil.copytree(SUPPORT / source, run)
    best = run / "policies/best.safetensors"
    best.write_bytes(best.read_bytes()[:-24] + b"\x3f" * 24)
    assert main(["eval", str(run)]) == 2
    assert f"{best} is damaged" in capsys.readouterr().err
    api.resume(run, local=True)
    assert main(["eval", str(run)]) == 0


@BACKENDS
@pytest.mark.parametrize(
    ("fault", "reason"),
    [pytest.param("hang", "a frame took more than 10 s", marks=slow), ("abort", "SIGABRT")],
)
def test_rendering_never_harms_training(rollick, tmp_path, fault, reason, backend):
    words = (f"env.kwargs.fault={fault}", "eval.least_steps=0", "eval.period_steps=500", "gamma=0")
    run = rollick("train", "untidy_envs:Drawn", *words, "--steps", 3000, "--out", "run", *backend)
    (notice,) = (line for line in run.ends_with(0).out.splitlines() if "No clips" in line)
    assert reason in notice
    summary = summary_of(tmp_path / "run")
    assert (summary["score"]["mean_return"], summary["restarts"]) == (5, 0)
    played = rollick("play", "run", "--to", "play.gif") if fault == "abort" else None
    assert played is None or reason in played.ends_with(2).err


def job_for(tmp_path, monkeypatch, local, overrides):
    monkeypatch.setenv("ROLLICK_RUNS", str(tmp_path))
    job = {"metadata": {"job_submission_id": "job"}, "runtime_env": {}}
    monkeypatch.setenv(JOB_VARIABLE, json.dumps(job))
    config, hooks = config_for("cartpole"), ServiceHooks()
    hooks.on_start(run := RunFolder.create(tmp_path / "run", settings_of(config)), local, overrides)
    (reporter := StatusReporter(run, config, StopRequest(), hooks, "running")).close()
    return reporter


def test_the_settings_that_a_job_resumes_with_come_back_as_they_were(tmp_path, monkeypatch):
    overrides = {"actors.count": None, "replay.capacity": 5000, "learner.device": "auto"}
    job_for(tmp_path, monkeypatch, False, overrides)
    assert parse_overrides(load_job_spec("run").words) == overrides


@pytest.mark.parametrize(
    ("error", "again"), [(ZeroDivisionError(), False), (OSError(28, "No space"), True)]
)
def test_a_local_job_is_resubmitted_only_for_the_machines_fault(
    tmp_path, monkeypatch, error, again
):
    reporter = job_for(tmp_path, monkeypatch, True, {})
    reporter.record_ending(error, {}, local=True)
    assert reporter.status.was_cut_short == again


def test_arguments_that_json_would_change_survive_in_a_run(tmp_path):
    config = config_for(
        "Thing-v0", "env.kwargs={top: .inf, costs: {1: 2}, day: 2020-01-02, x: null}"
    )
    run = RunFolder.create(tmp_path, settings_of(config))
    assert restore_config(run.settings()).env.kwargs == config.env.kwargs


ALIASES = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
VAST_FILES = {
    "large": ("# padding\n" * 10**6, "limit of 1 MiB"),
    "deep": ("env.kwargs.x: " + "[" * 5000 + "]" * 5000, "limit of 50"),
    "self-referring": ("env: &a {kwargs: {x: *a}}", "refers to itself"),
    "exploding": (f"env.kwargs:\n  a0: &a0 [1]\n{ALIASES}", "limit of 200,000 values"),
}
CAPPED = (
    "bash",
    "-c",
    f'ulimit -v {5 * 2**20}; exec "$@"',
    "bash",
    sys.executable,
    "-m",
    "rollick",
)


@pytest.mark.parametrize("kind", VAST_FILES)
def test_a_vast_file_is_refused_by_its_limit(rollick, tmp_path, kind):
    text, limit = VAST_FILES[kind]
    (tmp_path / "vast.yaml").write_text(f"preset: cartpole\n{text}")
    (line,) = rollick("train", "vast.yaml", program=CAPPED).ends_with(2).err.splitlines()
    assert limit in line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["untidy_envs:Vast", "env.kwargs.numbers=10000000"], "limit is 8,000,000"),
        (["untidy_envs:Vast", "env.kwargs.numbers=2000000"], "GiB, most of it for"),
        (["untidy_envs:Vast", "env.kwargs.actions=1000000000"], "limit is 1,000,000"),
        (["cartpole", f"network.hidden={[16_384] * 6}"], "weights (network.hidden)"),
        (["breakout", "actors.envs=65536", "--local"], "65,536 environments (actors.envs"),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
def test_a_run_too_large_for_the_memory_is_refused(rollick, tmp_path, words, message):
    (line,) = rollick("train", *words, program=CAPPED).ends_with(2).err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()
