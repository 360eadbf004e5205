import io

import av
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.cli.main import main
from rollick.cluster.training import train
from rollick.core.config import EnvConfig
from rollick.envs.factory import make_filmed_env

from helpers import request_for

AGENT = (50, 100, 210)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    request = request_for("gridworld", "algo=q-learning")
    return train(request, tmp_path_factory.mktemp("run"), local=True).path


def test_a_gif_follows_the_agent_from_the_start_to_the_goal(run, tmp_path):
    assert main(["play", str(run), "--to", str(tmp_path / "game.GIF")]) == 0
    with Image.open(tmp_path / "game.GIF") as gif:
        assert gif.n_frames == 9
        assert gif.convert("RGB").getpixel((24, 44)) == pytest.approx(AGENT, abs=8)
        gif.seek(8)
        assert gif.convert("RGB").getpixel((216, 236)) == pytest.approx(AGENT, abs=8)


def test_an_mp4_shows_early_and_late_policies_side_by_side(run, tmp_path, capsys):
    to = tmp_path / "growth.mp4"
    assert main(["play", str(run), "--stages", "2", "--seconds", "5", "--to", str(to)]) == 0
    said = capsys.readouterr().out
    assert "cut at --seconds 5. Score of 0 steps: -19;" in said
    assert said.endswith(" steps: -3\n")
    with av.open(str(to)) as file:
        frames = list(file.decode(video=0))
    assert (len(frames), frames[0].width, frames[0].height) == (20, 484, 260)


def test_tensorboard_gets_a_clip_and_the_map(run):
    events = EventAccumulator(str(run)).Reload()
    clip, chart = (
        Image.open(io.BytesIO(events.Images(f"play/{name}")[-1].encoded_image_string))
        for name in ("clip", "values_and_policy")
    )
    assert (clip.n_frames, chart.size) == (9, (360, 360))


def test_an_environment_that_fails_to_render_still_trains(tmp_path, capsys):
    outcome = train(request_for("toy_envs:Camerashy-v0", "steps=100"), tmp_path, local=True)
    assert outcome.summary["score"]["mean_return"] == 2
    assert "rendering raised OSError('no display')" in capsys.readouterr().out


def test_the_colour_picture_is_of_the_game_that_the_agent_plays():
    sticky = EnvConfig(id="ALE/Breakout-v5", kwargs={"repeat_action_probability": 0.25})
    env, rng = make_filmed_env(sticky), np.random.default_rng(0)
    env.reset(np.array([5]))
    shown, seen = [], []
    while not (step := env.step(rng.integers(4, size=1))).ended[0]:
        grey = Image.fromarray(env.picture()).convert("L").resize((84, 84), Image.Resampling.BOX)
        shown.append(np.asarray(grey))
        seen.append(step.reached["screen"][0, -1])
    env.close()
    moving = [(screens - np.mean(screens, 0)).ravel() for screens in (shown, seen)]
    assert np.corrcoef(moving)[0, 1] > 0.9
    assert env.picture().shape == (210, 160, 3)
