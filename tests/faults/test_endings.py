"""However a run ends, it says why, keeps what it can, and leaves no process behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from helpers import checkpoint_of, saved_steps, summary_of, wait_until, with_fault

ENDLESS = ("train", "toy_envs:Endless-v0", "--out", "run", "--steps", "1e9")
CARTPOLE = ("train", "cartpole", "eval.solved_score=null", "--out", "run", "--steps", "1e9")
NO_EVALUATION = "eval.period_steps=1e9"
FIRE = "OSError: the simulator caught fire"
slow = pytest.mark.slow


def fickle(folder, *words):
    return ("train", "toy_envs:Fickle-v0", f"env.kwargs.folder={folder}", *ENDLESS[2:], *words)


@pytest.mark.parametrize(
    ("words", "restarted"),
    [
        pytest.param(["env.kwargs.raise_at=200", NO_EVALUATION], "rollout actor 0", marks=slow),
        (["env.kwargs.raise_at=200", "--local"], None),
        pytest.param(
            ["env.kwargs.raise_at=20000", "replay.samples_per_step=200"],
            "the evaluator",
            marks=slow,
        ),
    ],
    ids=["actor", "local", "evaluator"],
)
def test_an_error_that_stays_ends_the_run_with_that_error(rollick, tmp_path, words, restarted):
    settings = ("eval.episodes=1", "replay.warmup_steps=2000", "recovery.restarts=1")
    run = rollick(*ENDLESS, *words, *settings).ends_with(1)
    assert FIRE in run.err
    assert FIRE in (tmp_path / "run/train.log").read_text()
    assert restarted is None or f"Restarting {restarted} (1 of 1)" in run.out
    summary = summary_of(tmp_path / "run")
    assert (summary["stop_reason"], summary["restarts"]) == ("error", int(bool(restarted)))
    assert saved_steps(tmp_path / "run") == summary["env_steps"] > 0
    assert run.processes() == []


@slow
def test_an_environment_that_fails_at_every_reset_gets_bounded_restarts(rollick, tmp_path):
    run = rollick(*fickle(tmp_path, "recovery.restarts=2", NO_EVALUATION))
    run.wait_for_output("Run folder")  # any sooner, it would be refused
    (tmp_path / "raise").touch()
    run.ends_with(1)
    assert run.out.count(f"after {FIRE}") == 2
    assert "toy_envs.py" in run.err
    assert "rollout actor 0 still failed" in run.err
    assert run.processes() == []


@slow
@pytest.mark.parametrize(
    ("part", "patch"),
    [
        ("the replay", "rollick.replay.prioritized:Replay.sample"),
        ("the learner", "rollick.agents.dqn:DQNTrainer.update"),
    ],
)
def test_a_replay_or_a_learner_that_raises_ends_the_run_with_its_error(rollick, part, patch):
    run = rollick(*ENDLESS, "recovery.restarts=1", env=with_fault(patch, "raise")).ends_with(1)
    assert f"Restarting {part} (1 of 1) after ZeroDivisionError" in run.out
    assert f"{part} still failed" in run.err
    assert run.processes() == []


@pytest.mark.parametrize(
    "backend", [pytest.param((), marks=slow), ("--local",)], ids=["ray", "local"]
)
@pytest.mark.parametrize("source", ["environment", "learner"])
def test_a_nan_stops_the_run_names_its_source_and_is_not_saved(rollick, tmp_path, source, backend):
    rate = "learner.learning_rate=" + ("1e30" if source == "learner" else "1e-3")
    run = rollick(*fickle(tmp_path, rate, NO_EVALUATION), *backend)
    if source == "environment":
        run.wait_for_steps()
        (tmp_path / "nan").touch()
    named = (
        "the learner's loss is NaN" if source == "learner" else "Fickle-v0 returned an observation"
    )
    assert named in run.ends_with(1).err
    assert "Restarting" not in run.out
    if checkpoint := checkpoint_of(tmp_path / "run"):
        arrays = [*checkpoint.state["learner"]["trainer"]["online"].values()]
        arrays += [array for segment in checkpoint.segments() for array in segment.rows.values()]
        assert all(np.isfinite(array).all() for array in arrays)
        assert source == "environment" or checkpoint.state["learner"]["samples"] == 0
    assert checkpoint or source == "learner"


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),
        pytest.param(os.killpg, signal.SIGTERM, marks=slow),
        pytest.param(os.kill, signal.SIGTERM, marks=slow),
        pytest.param(os.killpg, signal.SIGHUP, marks=slow),
        pytest.param(None, signal.SIGTERM, marks=slow),
    ],
    ids=["Ctrl-C", "timeout", "kill", "hang-up", "every-process"],
)
def test_a_signal_saves_the_last_step(rollick, tmp_path, send, number):
    run = rollick(*CARTPOLE)
    run.wait_for_steps()
    if send:
        send(run.process.pid, number)
    else:
        for process in run.processes():
            process.send_signal(number)
    assert run.ends_with(128 + number).err == ""
    assert "rollick resume run\n" in run.out
    assert run.processes() == []
    summary, saved = summary_of(tmp_path / "run"), checkpoint_of(tmp_path / "run").state
    assert summary["stop_reason"] == "interrupted"
    assert saved["store"]["steps"] == summary["env_steps"] > 0
    assert saved["store"]["samples"] == saved["learner"]["samples"] == summary["samples"]


@slow
def test_a_second_ctrl_c_does_not_wait_for_a_frozen_learner(rollick):
    run = rollick(*CARTPOLE, "recovery.stall_seconds=1e6")
    run.wait_for_steps()
    run.actors("Learner")[0].suspend()
    os.killpg(run.process.pid, signal.SIGINT)
    run.wait_for_output("Saving")
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.ends_with(130).err == ""
    assert run.processes() == []


@slow
def test_a_killed_driver_takes_ray_with_it_and_the_run_goes_on_elsewhere(rollick, tmp_path):
    run = rollick(*CARTPOLE, "--actors", 2)
    run.wait_for(lambda: saved_steps(tmp_path / "run") > 2000)
    assert "in use by a run that is still live" in rollick("resume", "run").ends_with(2).err
    run.process.kill()
    wait_until(lambda: not run.processes(), 40)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    total = saved_steps(moved) + 1000
    rollick("resume", "moved", "--local", "--actors", 1, "--steps", total).ends_with(0)
    rollick("resume", "moved", "--actors", 3, "--steps", total + 1000).ends_with(0)
    summary = summary_of(moved)
    assert summary["env_steps"] == summary["replay_size"] == total + 1000


@slow
@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_the_loss_of_ray_itself_ends_the_run_and_keeps_its_checkpoint(rollick, tmp_path, name):
    run = rollick(*CARTPOLE)
    run.wait_for(lambda: saved_steps(tmp_path / "run") > 2000)
    next(process for process in run.processes() if process.name() == name).kill()
    assert run.process.wait() != 0
    wait_until(lambda: not run.processes())
    assert checkpoint_of(tmp_path / "run").state["store"]["steps"] > 2000


@slow
def test_a_kill_in_the_middle_of_a_save_leaves_the_checkpoint_before(rollick, tmp_path):
    rollick(*CARTPOLE, "--local", "--steps", 1500, "eval.clips=0").ends_with(0)
    dying = with_fault("numpy:savez", "die")
    rollick("resume", "run", "--local", "--steps", 3000, env=dying).ends_with(-signal.SIGKILL)
    assert list(tmp_path.glob("run/checkpoints/.*.partial"))
    assert "from step 1,500" in rollick("resume", "run", "--local").ends_with(0).out
    assert summary_of(tmp_path / "run")["env_steps"] == 3000
    assert not list(tmp_path.glob("run/checkpoints/.*"))


@slow
def test_a_full_disk_ends_the_run_and_spares_the_last_checkpoint(rollick, tmp_path):
    """On a real file system of 3 MB, mounted for this command alone."""
    (tmp_path / "small").mkdir()
    alone = ("unshare", "--mount", "--map-root-user", "bash", "-c")
    mount = "mount -t tmpfs -o size=3m none small"
    if subprocess.run([*alone, mount], cwd=tmp_path, check=False).returncode:
        pytest.skip("this system allows no private mount")
    script = f'{mount}; "$@"; code=$?; cp -r small/run rescued; exit $code'
    words = (*CARTPOLE, "--local", "--out", "small/run", "recovery.checkpoint_seconds=0.5")
    program = (*alone, script, "bash", sys.executable, "-m", "rollick")
    run = rollick(*words, "replay.samples_per_step=1", NO_EVALUATION, program=program).ends_with(1)
    assert "No space left on device" in run.err
    assert "Traceback" not in run.err
    steps = saved_steps(tmp_path / "rescued")
    again = rollick("resume", "rescued", "--local", "--steps", steps + 100).ends_with(0)
    assert "damaged" not in again.out
    assert summary_of(tmp_path / "rescued")["replay_size"] == steps + 100 > 1000
