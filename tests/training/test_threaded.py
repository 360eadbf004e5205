"""The backend that a GPU gets, with the CPU standing in for it."""

import threading
from dataclasses import replace

import pytest

from rollick.cluster import launch
from rollick.cluster.launch import resume, train
from rollick.envs.atari import AtariBatch

from helpers import checkpoint_of, request_for, scalars_of

SMALL = (
    "breakout",
    "actors.count=2",
    "actors.envs=2",
    "actors.chunk_steps=32",
    "replay.warmup_steps=200",
    "learner.batch_size=32",
    "eval.period_steps=400",
    "eval.share=1",
    "eval.episodes=2",
    "eval.final_episodes=2",
    "eval.max_episode_steps=20",
    "eval.clips=0",
)


@pytest.fixture(autouse=True)
def threaded(monkeypatch):
    serial = launch.local_plan
    monkeypatch.setattr(launch, "local_plan", lambda *args: replace(serial(*args), threaded=True))
    yield
    assert not [t.name for t in threading.enumerate() if t.name.startswith(("part", "sampler"))]


def test_threads_spend_the_budget_exactly_and_resume(tmp_path):
    run = tmp_path / "run"
    first = train(request_for(*SMALL, "steps=1000"), run, local=True).summary
    assert (first["env_steps"], first["samples"], first["updates"]) == (1000, 3200, 100)
    assert len(first["score"]["returns"]) == 2
    assert {"learner/loss", "replay/priority_max", "score/eval"} <= scalars_of(run).keys()
    assert checkpoint_of(run).state["rollouts"].keys() == {"0", "1"}
    second = resume(run, {"steps": 1200}, local=True).summary
    assert (second["env_steps"], second["samples"], second["replay_size"]) == (1200, 4000, 1200)


@pytest.mark.parametrize("method", ["step", "reset"])
def test_an_error_on_a_thread_ends_the_run_and_is_raised(tmp_path, monkeypatch, method):
    def fail(*_):
        raise OSError("the emulator broke")

    monkeypatch.setattr(AtariBatch, method, fail)
    with pytest.raises(OSError, match="the emulator broke"):
        train(request_for(*SMALL), tmp_path / "run", local=True)
    assert checkpoint_of(tmp_path / "run").state["store"]["steps"] == 0
