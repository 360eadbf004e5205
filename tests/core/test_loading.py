import pytest

from rollick.agents.registry import AGENTS
from rollick.core.config.loading import declared_settings
from rollick.core.config.presets import PRESETS
from rollick.core.errors import RefusedError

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
        ("algo=td3", "algo='td3'"),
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


def test_minutes_alone_lift_the_default_steps():
    assert config_for("breakout", "minutes=5").steps is None
    assert config_for("breakout", "minutes=5", "steps=10").steps == 10


def test_any_atari_id_gets_the_atari_defaults():
    assert config_for("ALE/Pong-v5").actors == config_for("breakout").actors


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_values_do_not_count_as_chosen(preset):
    assert request_for(preset, "gamma=0.5").chosen == {"gamma"}


@pytest.mark.parametrize("algo", AGENTS)
def test_every_setting_is_described_where_it_is_declared_and_in_the_manual(algo):
    manual = (ROOT / "docs/settings.md").read_text()
    for name, field in declared_settings(AGENTS[algo].config_class).items():
        assert field.description
        assert f"| `{name}` |" in manual
        assert field.description in manual
