import subprocess
import sys

import gymnasium
import pytest

from rollick.cluster.sweeps import plan_sweep
from rollick.core.errors import RefusedError
from rollick.envs.atari import canonical_id
from rollick.training.requests import prepared

from helpers import request_for


def fitted(*words):
    return prepared(request_for(*words))[0].config


def test_the_printed_config_is_a_target_that_gives_the_same_config(rollick, tmp_path):
    words = (
        "FrozenLake-v1",
        "env.kwargs.desc=['SF', 'FG']",
        "env.wrappers=[RecordEpisodeStatistics]",
    )
    text = rollick("config", *words, "--minutes", 2).ends_with(0).out
    assert "  # The replay holds this many transitions.\n  capacity: " in text
    (tmp_path / "start.yaml").write_text(text)
    assert fitted(str(tmp_path / "start.yaml")) == fitted(*words, "minutes=2")


def test_defaults_follow_the_environment_and_the_budget_and_yield_to_the_user():
    pytest.importorskip("Box2D")
    lander = fitted("lunarlander")
    assert (lander.eval.solved_score, lander.env.action_masks) == (200, None)
    (taxi,) = (name for name in gymnasium.registry if name.startswith("Taxi"))
    assert fitted(taxi).env.action_masks
    assert fitted("lunarlander", "eval.solved_score=null").eval.solved_score is None
    assert fitted("lunarlander", "steps=500").replay.warmup_steps == 50
    long = "env.wrappers=[{TimeLimit: {max_episode_steps: 50000}}]"
    assert fitted("toy_envs:Endless-v0", long).eval.max_episode_steps == 50_000


def test_every_ale_id_names_a_game_under_the_protocol():
    ids = [name for name, spec in gymnasium.registry.items() if "ale_py" in str(spec.entry_point)]
    assert len(ids) > 200
    for name in ids:
        assert (
            gymnasium.spec(canonical_id(name)).kwargs["game"] == gymnasium.spec(name).kwargs["game"]
        )
        assert canonical_id(name).startswith("ALE/")


def test_a_missing_box2d_names_the_extra(rollick, tmp_path):
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    assert '".[box2d]"' in rollick("train", "lunarlander").ends_with(2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["Pendulum-v1", "algo=apex"], "Use --algo ppo or sac"),
        (["cartpole", "env.wrappers=[TimeLimt]"], "did you mean 'TimeLimit'"),
        (["cartpole", "network.encoder=torch.nn:Nothing"], "no class or function"),
        (["breakout", "network.convolutions=[[8,8,8],[8,6,1]]"], "6 is wider than the 5 pixels"),
        (["cartpole", "network.convolutions=[[8,3,1]]"], "no image"),
        (["cartpole", "network.impala=[16]"], "network.impala is set"),
        (["cartpole", "env.screen_size=42"], "is for Atari"),
        (["breakout", "env.wrappers=[ClipReward]"], "its own protocol"),
        (["missing.py:Env"], "no such file"),
        ([__file__], "ClassOrFactory"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(words, message):
    with pytest.raises(RefusedError, match=message):
        fitted(*words)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rollick", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "argparse" in imported
    assert not {"numpy", "torch", "ray", "pydantic", "gymnasium"} & set(imported)


def test_a_missing_rllib_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tree", None)
    with pytest.raises(RefusedError, match=r'pip install "\.\[rllib\]"'):
        plan_sweep("cartpole", {}, ["rllib-ppo"], range(1), {}, tmp_path)
