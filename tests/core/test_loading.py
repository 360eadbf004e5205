import pytest

from rollick.core.algorithms import FAMILIES
from rollick.core.errors import RefusedError
from rollick.core.loading import declared_settings, restore_config, settings_of
from rollick.core.presets import PRESETS

from helpers import ROOT, config_for, request_for

CLEAN = "preset: cartpole\ngamma: 0.9\nreplay:\n  capacity: 1e6\nlearner:\n  device: cpu\n"


def test_numbers_as_people_write_them():
    config = config_for(
        "cartpole", "learner.learning_rate=1e-4", "replay.capacity=1e6", "steps=1_000_000"
    )
    assert config.learner.learning_rate == 0.0001
    assert (repr(config.replay.capacity), repr(config.steps)) == ("1000000", "1000000")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gama=0.9", "unknown setting 'gama'; did you mean 'gamma'"),
        ("capacity=10", "did you mean 'replay.capacity'"),
        ("replay=3", "unknown setting 'replay'"),
        ("gamma=1.5", "gamma=1.5: should be less than or equal to 1"),
        ("gamma=.nan", "gamma=nan"),
        ("gamma", "'gamma' is not KEY=VALUE"),
        ("steps=1.5", "steps=1.5"),
        ("steps=true", "steps=True: should be a number"),
        ("steps=null", "would never end"),
        ("actors.count=0", "actors.count=0"),
        ("algo=ppo", "algo='ppo'"),
        ("network.hidden=[64,", "network.hidden is not valid YAML"),
        ("replay.capacity=500", r"replay.warmup_steps \(1,000\) is above replay.capacity \(500\)"),
    ],
)
def test_a_bad_setting_is_refused_by_name(override, message):
    with pytest.raises(RefusedError, match=message):
        config_for("cartpole", override)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.upper().encode(),
        f"{CLEAN}eval:\n".encode(),
        b"preset: cartpole\ngamma: 0.9\nreplay.capacity: 1000000\nlearner.device: cpu",
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    path = tmp_path / "Mine.YML"
    path.write_bytes(saved)
    expected = config_for("cartpole", "gamma=0.9", "replay.capacity=1e6", "learner.device=cpu")
    assert config_for(str(path)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold settings"),
        ("gamma: 0.9", "env.id is not set"),
        ("preset: pong", "unknown preset 'pong'"),
        (f"{CLEAN}gamma: 0.8", "duplicate key"),
        (f"{CLEAN}Gamma: 0.8", "sets 'gamma' twice"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(RefusedError, match=message):
        config_for(str(tmp_path / "bad.yaml"))


def test_environment_arguments_keep_their_case_and_shape():
    config = config_for("Thing-v0", "env.kwargs.Map={Size: 3}", "env.kwargs.limit=null")
    assert config.env.kwargs == {"Map": {"Size": 3}, "limit": None}


def test_a_setting_that_the_algorithm_would_ignore_is_refused():
    with pytest.raises(RefusedError, match=r"reinforce does not use replay\.capacity"):
        config_for("cartpole", "algo=reinforce", "replay.capacity=1e4")


@pytest.mark.parametrize("algo", FAMILIES)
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


def test_minutes_alone_lift_the_default_steps():
    assert config_for("breakout", "minutes=5").steps is None
    assert config_for("breakout", "minutes=5", "steps=10").steps == 10


def test_any_atari_id_gets_the_atari_defaults():
    assert config_for("ALE/Pong-v5").actors == config_for("breakout").actors


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_values_do_not_count_as_chosen(preset):
    assert request_for(preset, "gamma=0.5").chosen == {"gamma"}


def test_every_setting_is_described_where_it_is_declared_and_in_the_manual():
    manual = (ROOT / "docs/settings.md").read_text()
    for name, field in declared_settings():
        assert field.description
        assert f"| `{name}` |" in manual
        assert field.description in manual


@pytest.mark.parametrize(
    "word", ["algo=dqn", "env.screen_size=84", "network.encoder=mine.py:Mine", "env.id=mine.py:Env"]
)
def test_only_the_atari_presets_own_network_gets_the_small_screen(word):
    config = config_for("breakout", word)
    assert (config.env.screen_size, config.network.convolutions) == (84, None)
    assert config_for("breakout").env.screen_size == 42
