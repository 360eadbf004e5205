"""The cases of environments in the wild that take a whole command."""

import os
import signal

import psutil
import pytest

from helpers import summary_of, write_project

slow = pytest.mark.slow
BACKENDS = pytest.mark.parametrize(
    "backend", [("--local",), pytest.param((), marks=slow)], ids=["local", "ray"]
)


@BACKENDS
@pytest.mark.parametrize(
    "ending", ["finish", *(pytest.param(e, marks=slow) for e in ("error", "Ctrl-C"))]
)
def test_each_environment_is_closed_once_and_leaves_no_child(rollick, tmp_path, backend, ending):
    words = [
        f"env.kwargs.folder={tmp_path}",
        "actors.envs=2",
        "eval.episodes=2",
        "eval.least_steps=0",
    ]
    words += ["eval.final_episodes=2", "recovery.restarts=0", "--out", "run", *backend]
    words += {"finish": ["steps=300"], "error": ["env.kwargs.raise_at=99"]}.get(
        ending, ["steps=1e9"]
    )
    run = rollick("train", "wild_envs:Parent", *words)
    if ending == "Ctrl-C":
        run.wait_for_steps()
        os.killpg(run.process.pid, signal.SIGINT)
    run.ends_with({"finish": 0, "error": 1, "Ctrl-C": 130}[ending])
    records = list(tmp_path.glob("*.env"))
    assert len(records) >= 3
    assert [len(path.read_text().splitlines()) for path in records] == [1] * len(records)
    assert not any(psutil.pid_exists(int(path.stem)) for path in records)


@slow
@BACKENDS
def test_a_chatty_environment_leaves_the_output_readable_and_the_logs_small(
    rollick, tmp_path, tmp_path_factory, backend
):
    logs = tmp_path_factory.mktemp("r")
    words = (
        "env.wrappers=[wild_envs:Chatty]",
        "replay.samples_per_step=1",
        "eval.solved_score=null",
    )
    command = ("train", "cartpole", *words, "--steps", 50_000, "--out", "run", *backend)
    run = rollick(*command, env={"RAY_TMPDIR": str(logs)}).ends_with(0)
    assert 1000 <= run.out.count("#") <= 8192
    assert "\nReached the step budget" in run.out
    written = [*logs.rglob("*.out"), *logs.rglob("*.err"), tmp_path / "run/train.log"]
    assert sum(path.stat().st_size for path in written) < 2**21


@slow
@pytest.mark.parametrize("target", ["corridor:Corridor-v0", "corridor.py:Corridor"])
def test_a_users_own_code_reaches_every_actor_and_is_found_later(rollick, tmp_path, target):
    write_project(tmp_path)
    limit = "env.wrappers=[{TimeLimit: {max_episode_steps: 3}}]"
    rollick("train", target, limit, "--actors", 2, "--steps", 3000, "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["score"]["mean_return"] == 3
    assert "3.00" in rollick("eval", "run").ends_with(0).out


@slow
def test_a_run_and_its_code_can_move_together(rollick, tmp_path):
    (tmp_path / "old").mkdir()
    write_project(tmp_path / "old")
    (tmp_path / "old/mine.yaml").write_text("env:\n  id: corridor.py:Corridor\nsteps: 200\n")
    rollick(
        "train", "old/mine.yaml", "eval.least_steps=0", "--local", "--out", "old/run"
    ).ends_with(0)
    for path in (tmp_path / "old").iterdir():
        path.rename(tmp_path / path.name)
    rollick("resume", "run", "--local", "--steps", 300).ends_with(0)
    assert summary_of(tmp_path / "run")["replay_size"] == 300


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("self.place += 1 / 0", ['corridor.py", line 12, in step', "ZeroDivisionError"]),
        ("self.place += )", ['corridor.py", line 12', "SyntaxError"]),
        ("self.place += 9", ["the observation 9 is not in Discrete(6)"]),
        ("return 0, 0, False, {}", ["terminated, truncated"]),
    ],
)
def test_a_broken_environment_shows_its_own_traceback_before_ray_starts(
    rollick, tmp_path, fault, expected
):
    write_project(tmp_path)
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    code = tmp_path / "corridor.py"
    code.write_text(code.read_text().replace("self.place += 1", fault))
    error = rollick("train", "corridor.py:Corridor").ends_with(2).err
    assert all(text in error for text in expected), error
    assert "gym_batch.py" not in error
    assert not (tmp_path / "runs").exists()
