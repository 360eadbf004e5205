"""Which settings each agent reads, and what its defaults are."""

import pytest

from rollick.agents import Apex, DQNConfig, DQNLearnerConfig, Task
from rollick.agents.registry import AGENTS, configure, restore_config
from rollick.core.config.loading import settings_of
from rollick.core.errors import RefusedError

from helpers import config_for

DEEP_Q = {"apex", "dqn", "dueling-dqn", "r2d2"}


def test_a_setting_that_the_algorithm_would_ignore_is_refused():
    with pytest.raises(RefusedError, match=r"reinforce does not use replay\.capacity"):
        config_for("cartpole", "algo=reinforce", "replay.capacity=1e4")


@pytest.mark.parametrize("algo", AGENTS)
def test_the_settings_that_an_algorithm_reads_restore_its_config(algo):
    config = config_for("breakout", f"algo={algo.upper()}", "gamma=0.9")
    assert restore_config(settings_of(config)) == config


def test_dqn_is_the_2015_method_and_dueling_changes_one_thing():
    plain, dueling = (
        settings_of(config_for("breakout", f"algo={a}")) for a in ("dqn", "dueling-dqn")
    )
    assert {key for key in plain if plain[key] != dueling[key]} == {"algo", "network.dueling"}
    keys = ("replay.alpha", "n_step", "learner.double", "learner.batch_size", "network.hidden")
    assert [plain[key] for key in keys] == [0, 1, False, 32, [512]]
    assert plain["learner.batch_size"] / plain["replay.samples_per_step"] == 4
    assert plain["replay.warmup_steps"] <= 20_000


def test_q_learnings_gridworld_settings():
    config = config_for("gridworld-stochastic", "algo=q-learning")
    assert (config.gamma, config.learner.learning_rate, config.exploration.start) == (
        0.8,
        0.2,
        0.99,
    )


@pytest.mark.parametrize(
    "word", ["algo=dqn", "env.screen_size=84", "network.encoder=mine.py:Mine", "env.id=mine.py:Env"]
)
def test_only_the_atari_presets_own_network_gets_the_small_screen(word):
    config = config_for("breakout", word)
    assert (config.env.screen_size, config.network.convolutions) == (84, None)
    assert config_for("breakout").env.screen_size == 42


@pytest.mark.parametrize("algo", AGENTS)
@pytest.mark.parametrize(
    ("key", "value", "readers"),
    [
        ("table.bins", [[0, 1, 2]], {"q-learning"}),
        ("policy.critic_rate_factor", 2, {"actor-critic"}),
        ("policy.entropy_bonus", 0.5, {"ppo", "actor-critic", "reinforce"}),
        ("learner.munchausen", 0.5, DEEP_Q),
        ("network.dueling", False, DEEP_Q),
        ("exploration.base", 0.5, {*DEEP_Q, "q-learning"}),
    ],
)
def test_a_setting_is_refused_by_every_agent_that_does_not_declare_it(algo, key, value, readers):
    words = "gridworld", f"algo={algo}", f"{key}={value}"
    assert AGENTS[algo].reads(key) == (algo in readers)
    if algo in readers:
        assert settings_of(config_for(*words))[key] == value
    else:
        with pytest.raises(RefusedError, match=f"^{algo} does not use {key}$"):
            config_for(*words)


def test_a_new_agents_setting_is_refused_by_the_others_without_an_edit():
    class LearnerWithAtoms(DQNLearnerConfig):
        atoms: int = 51

    class ConfigWithAtoms(DQNConfig):
        learner: LearnerWithAtoms = LearnerWithAtoms()

    class Categorical(Apex):
        config_class = ConfigWithAtoms

    task = Task("CartPole-v1", {"learner.atoms": 11})
    assert configure(Categorical, task).learner.atoms == 11
    for agent in AGENTS.values():
        with pytest.raises(RefusedError, match=r"unknown setting 'learner\.atoms'"):
            configure(agent, task)
