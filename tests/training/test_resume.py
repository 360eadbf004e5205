"""What a resumed run has of the one before it. These run in one process, and so are quick."""

import shutil

import numpy as np
import pytest

import rollick as api
from rollick.agents.registry import restore_config
from rollick.analysis.policy import score_run
from rollick.analysis.records import read_record
from rollick.core.config.loading import settings_of
from rollick.core.errors import RefusedError
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder
from rollick.models.network import CPU
from rollick.training.resuming import resumption

from helpers import (
    SUPPORT,
    checkpoint_of,
    reopened,
    request_for,
    resume_locally,
    scalars_of,
    train_locally,
)

QUICK = ("eval.clips=0", "eval.episodes=2", "eval.final_episodes=2", "network.hidden=[16]")


def trained(path, *words, target="cartpole", stop_at=None):
    quick = QUICK[:-1] if "algo=q-learning" in words else QUICK
    return train_locally(request_for(target, *quick, *words), path, stop_at)


def counts(summary):
    return [summary[key] for key in ("env_steps", "updates", "samples", "replay_size")]


def test_schedules_counters_and_the_config_survive_three_resumes(tmp_path):
    schedule = ("exploration.base=0.1", "exploration.spread=0", "exploration.decay_share=1")
    even = ("n_step=1", "actors.envs=10", "actors.chunk_steps=100", "replay.samples_per_step=1")
    first = trained(tmp_path, *schedule, *even, "steps=10000", stop_at=5000)
    config = (tmp_path / "config.yaml").read_text()
    for total in (5000, 1, 4999):
        assert counts(resume_locally(tmp_path, f"steps={total}")) == counts(first)
    assert (tmp_path / "config.yaml").read_text() == config
    with reopened(tmp_path) as parts:
        policy = parts.plan.agent.training_policy(0, CPU)
        policy.set_progress(parts.advance().status.progress, Metrics())
        assert policy.epsilon == pytest.approx(0.55, abs=0.01)
    assert counts(resume_locally(tmp_path)) == [10_000, 70, 8960, 10_000]
    epsilons = {e.step: e.value for e in scalars_of(tmp_path)["actors/epsilon"]}
    assert epsilons[5100] == pytest.approx(0.55)


def test_a_finished_run_is_extended_at_its_last_learning_rate(tmp_path):
    trained(tmp_path, "steps=2000", "learner.learning_rate=2e-3")
    assert counts(resume_locally(tmp_path, "steps=3000", "actors.count=3")) == [
        3000,
        250,
        32_000,
        3000,
    ]
    rates = [e.value for e in scalars_of(tmp_path)["learner/learning_rate"] if e.step > 2000]
    assert rates == pytest.approx([2e-4] * len(rates))
    assert read_record(tmp_path).curve.seconds[-1] > 0


def test_a_solved_run_stays_solved_until_more_is_asked_for(tmp_path):
    first = trained(tmp_path, "algo=q-learning", target="gridworld")
    again = resume_locally(tmp_path)
    assert (again["stop_reason"], counts(again)) == ("solved", counts(first))
    longer = resume_locally(tmp_path, f"steps={first['env_steps'] + 5000}")
    assert (longer["stop_reason"], longer["env_steps"]) == ("steps", first["env_steps"] + 5000)


def test_a_time_budget_goes_on_with_what_is_left_of_it(tmp_path):
    trained(tmp_path, "minutes=100", stop_at=1200)
    request = resumption(RunFolder(tmp_path), checkpoint_of(tmp_path), {}, 0).request
    assert 90 < request.budget.minutes < request.config.minutes == 100


def test_a_changed_learning_rate_reaches_the_optimizer(tmp_path):
    constant = ("learner.final_learning_rate_share=1", "learner.ramp_updates=1")
    trained(tmp_path, "steps=9000", "learner.learning_rate=1e-3", *constant, stop_at=1500)
    with reopened(tmp_path, "learner.learning_rate=1e-5") as parts:
        before = parts.advance().counts
        while parts.advance().counts == before:
            pass
        assert parts._learner.part._trainer._rate.item() == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("network.hidden=[64]", r"network\.hidden cannot change on resume.*=\[16\]"),
        ("gamma=0.5", "gamma cannot change"),
        ("algo=dqn", "algo cannot change"),
        ("gama=0.5", "did you mean 'gamma'"),
        ("policy.entropy_bonus=1", "apex does not use"),
        ("env.kwargs.map_name=8x8", "other observations or actions"),
    ],
)
def test_what_cannot_change_is_refused_by_name_and_costs_nothing(tmp_path, word, message):
    trained(tmp_path, "steps=200", target="FrozenLake-v1")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(RefusedError, match=message):
        resume_locally(tmp_path, word, "steps=300")
    assert {path: path.read_bytes() for path in files} == files


def test_a_run_from_a_gpu_goes_on_without_one(tmp_path):
    trained(tmp_path, "steps=1200")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("device: auto", "device: cuda"))
    assert resume_locally(tmp_path, "steps=1400")["updates"] == 50


def test_after_a_fall_back_there_is_one_curve(tmp_path, capsys):
    trained(tmp_path, "steps=9000", "eval.period_steps=500", stop_at=2000)
    resume_locally(tmp_path, "steps=4000")
    lost = max(tmp_path.glob("checkpoints/*.npz"))
    lost.write_bytes(lost.read_bytes()[:100])
    assert resume_locally(tmp_path, "steps=3000")["env_steps"] == 3000
    assert f"{lost} is damaged" in capsys.readouterr().out
    for events in scalars_of(tmp_path).values():
        steps = [event.step for event in events]
        assert steps == sorted(set(steps))
        assert steps[0] <= 2000 < steps[-1] <= 3000
    assert max(RunFolder(tmp_path).stages()) == 3000


def test_only_a_run_that_never_trained_starts_afresh(tmp_path):
    RunFolder.create(tmp_path, settings_of(request_for("cartpole", *QUICK, "steps=300").config))
    assert resume_locally(tmp_path)["env_steps"] == 300
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(RefusedError, match="has lost its checkpoints"):
        resume_locally(tmp_path)


def test_a_folder_of_format_1_opens_whole(tmp_path):
    """Never regenerate this fixture: every later release must open it as it is."""
    run = shutil.copytree(SUPPORT / "format-1", tmp_path / "moved")
    assert len(score_run(RunFolder.open(run), "best", 2, 0).returns) == 2
    assert read_record(run).summary["env_steps"] == 300
    assert counts(resume_locally(run, "steps=300")) == [300, 25, 3200, 300]
    assert counts(resume_locally(run, "steps=500")) == [500, 50, 6400, 500]


def test_an_atari_folder_of_format_2_keeps_its_screen_and_network(tmp_path):
    """Never regenerate this fixture either."""
    run = shutil.copytree(SUPPORT / "format-2", tmp_path / "moved")
    assert score_run(RunFolder.open(run), "best", 1, 0).lengths == [20]
    assert counts(resume_locally(run, "steps=96")) == [96, 8, 128, 96]
    assert counts(resume_locally(run, "steps=128")) == [128, 16, 256, 128]
    config = restore_config(RunFolder.open(run).settings())
    assert (config.env.screen_size, config.network.convolutions) == (84, None)
    with pytest.raises(RefusedError, match=r"env\.screen_size cannot change"):
        resume_locally(run, "env.screen_size=42")


def test_a_folder_of_format_3_keeps_its_values_and_its_replay(tmp_path):
    """Never regenerate this fixture either. The Q-values are those that its own release gave."""
    run = shutil.copytree(SUPPORT / "format-3", tmp_path / "moved")
    for _ in range(2):
        values = api.load(run).q_values(np.array([18.0, 20.0]))
        assert values.tolist() == pytest.approx([-0.06765344, -0.08133005], rel=1e-5)
        assert counts(resume_locally(run, "steps=300")) == [300, 25, 3200, 300]
    assert read_record(run).summary["env_steps"] == 300
    assert counts(resume_locally(run, "steps=500")) == [500, 50, 6400, 500]
