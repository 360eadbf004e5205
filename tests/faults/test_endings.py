"""However a run ends, it says why and leaves no process behind."""

import os
import signal

import pytest

from helpers import summary_of, wait_until

ENDLESS = ("train", "toy_envs:Endless-v0", "--out", "run", "--steps", "1e9")
NO_EVALUATION = "eval.period_steps=1e9"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.kwargs.raise_at=200", NO_EVALUATION], "OSError: the simulator caught fire"),
        (["env.kwargs.raise_at=200", "--local"], "OSError: the simulator caught fire"),
        (["env.kwargs.raise_at=20000", "replay.samples_per_step=200"], "evaluation.py"),
        (["learner.learning_rate=1e30"], "the learner's loss is NaN or infinite"),
    ],
    ids=["actor", "local", "evaluator", "learner"],
)
def test_an_error_in_a_part_ends_the_run_with_that_error(rollick, tmp_path, words, message):
    run = rollick(*ENDLESS, *words, "eval.episodes=1", "replay.warmup_steps=2000").ends_with(1)
    assert message in run.err
    assert message in (tmp_path / "run/train.log").read_text()
    assert summary_of(tmp_path / "run")["stop_reason"] == "error"
    assert run.processes() == []


def test_a_killed_replay_actor_ends_the_run(rollick):
    run = rollick(*ENDLESS, NO_EVALUATION)
    run.wait_for_output("steps/s")
    (replay,) = [p for p in run.processes() if p.cmdline()[0].startswith("ray::ReplayHost")]
    replay.kill()
    assert "ReplayHost" in run.ends_with(1).err
    assert run.processes() == []


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["^C", "TERM"]
)
def test_a_signal_stops_the_run_and_keeps_its_policy(rollick, tmp_path, send, number):
    run = rollick("train", "cartpole", "eval.solved_score=null", "--out", "run")
    run.wait_for_output("steps/s")
    send(run.process.pid, number)
    assert run.ends_with(128 + number).err == ""
    assert run.processes() == []
    assert summary_of(tmp_path / "run")["stop_reason"] == "interrupted"
    rollick("eval", "run", "--last", "--episodes", 1).ends_with(0)


def test_a_killed_driver_takes_ray_with_it(rollick):
    run = rollick(*ENDLESS, NO_EVALUATION)
    run.wait_for_output("steps/s")
    assert len(run.processes()) > 5
    run.process.kill()
    wait_until(lambda: not run.processes())
