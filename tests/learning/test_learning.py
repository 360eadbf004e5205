"""Real training, on Ray."""

import json

import pytest

from helpers import scalars_of, summary_of

SCALARS = {
    "score": "train eval",
    "episode_length": "train eval",
    "learner": "loss q td_error gradient_norm learning_rate",
    "actors": "epsilon weight_lag_updates episodes count",
    "replay": "size sample_age_steps samples_per_step first_priority priority_max "
    "importance_weight",
    "speed": "steps_per_second samples_per_second",
    "run": "restarts wall_seconds",
    "waiting": "actors replay learner evaluator",
}
AT_A_GLANCE = "At a glance/"


def mean_return(rollick, episodes):
    scoring = rollick("eval", "run", "--episodes", episodes, "--seed", 1, "--json")
    return json.loads(scoring.ends_with(0).out)["mean_return"]


@pytest.mark.parametrize(
    ("preset", "episodes", "mark"),
    [
        ("cartpole", 100, 475),
        pytest.param("gridworld", 100, -3, marks=pytest.mark.slow),
        pytest.param("Acrobot-v1", 300, -100, marks=pytest.mark.slow),
        pytest.param("gridworld-stochastic", 5000, -4.45, marks=pytest.mark.slow),
    ],
)
def test_it_stops_by_itself_once_solved(rollick, tmp_path, preset, episodes, mark):
    run = rollick("train", preset, "--actors", 2, "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["stop_reason"] == "solved"
    assert run.processes() == []
    assert mean_return(rollick, episodes) >= mark
    tags = {f"{group}/{name}" for group, names in SCALARS.items() for name in names.split()}
    charts = sorted(scalars_of(tmp_path / "run"))
    assert all(tag.startswith(AT_A_GLANCE) for tag in charts[:4])
    assert set(charts[4:]) == tags


@pytest.mark.parametrize(
    ("algo", "target", "episodes", "mark"),
    [
        pytest.param("q-learning", "gridworld", 10, -3, marks=pytest.mark.slow),
        pytest.param("q-learning", "gridworld-stochastic", 10_000, -4.386, marks=pytest.mark.slow),
        pytest.param("dqn", "cartpole", 100, 475, marks=pytest.mark.slow),
        pytest.param("dueling-dqn", "cartpole", 100, 475, marks=pytest.mark.slow),
        pytest.param("reinforce", "CartPole-v0", 100, 195, marks=pytest.mark.slow),
        pytest.param("actor-critic", "CartPole-v0", 100, 195, marks=pytest.mark.slow),
    ],
)
def test_each_algorithm_learns(rollick, algo, target, episodes, mark):
    # Its good policies are brief, and on Ray the machine's load decides which are evaluated.
    where = ["--local", "eval.share=100"] * (algo == "actor-critic")
    rollick("train", target, "--algo", algo, "--actors", 2, *where, "--out", "run").ends_with(0)
    assert mean_return(rollick, episodes) >= mark


def test_breakout_runs(rollick, tmp_path):
    brief = ("replay.warmup_steps=1000", "actors.envs=4", "eval.final_episodes=1")
    brief += ("learner.muon=true", "n_step_decay_share=0.8")  # as in a long run
    run = rollick("train", "breakout", *brief, "--steps", 1640, "--out", "run").ends_with(0)
    summary = summary_of(tmp_path / "run")
    assert (summary["env_steps"], summary["updates"], run.err) == (1640, 40, "")
    assert summary["score"]["lengths"][0] > 100  # five lives


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_breakout_learns(rollick):
    rollick("train", "breakout", "--steps", 80_000, "--out", "run").ends_with(0)
    assert mean_return(rollick, 30) >= 5  # random play scores 1.7


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_pendulum_is_solved_on_ray(rollick, tmp_path, algo):
    words = ("Pendulum-v1", "eval.solved_score=-200", "--algo", algo, "--out", "run")
    rollick("train", *words).ends_with(0)
    assert summary_of(tmp_path / "run")["stop_reason"] == "solved"
