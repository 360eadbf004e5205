import io

import av
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rollick.cli.main import main
from rollick.cluster.launch import train
from rollick.core.config.settings import EnvConfig
from rollick.envs.atari import RenderedAtari
from rollick.envs.render_process import as_rgb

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


def test_a_few_pixels_of_floats_make_a_coloured_film_that_is_large_enough_to_see(tmp_path):
    request = request_for("untidy_envs:Drawn", "steps=100", "eval.clips=0", "eval.least_steps=0")
    run = train(request, tmp_path / "run", local=True).path
    assert main(["play", str(run), "--to", str(tmp_path / "play.gif")]) == 0
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.size == (240, 260)
        assert sorted(gif.convert("RGB").getpixel((120, 140))) == pytest.approx([0, 0, 204], abs=8)


@pytest.mark.parametrize(
    ("frame", "pixel"),
    [
        (np.full((5, 6, 3), 200.0), [200] * 3),
        (np.full((5, 6, 3), 300), [255] * 3),
        (np.full((5, 6), 0.2), [51] * 3),
        (np.ones((5, 6, 1), bool), [255] * 3),
        (np.tile(np.uint8([1, 2, 3, 255]), (5, 6, 1)), [1, 2, 3]),
        (np.tile(np.uint8([1, 2, 3])[:, None, None], (1, 5, 6)), [1, 2, 3]),
    ],
)
def test_each_usual_form_of_a_frame_is_read(frame, pixel):
    assert as_rgb(frame).tolist() == [[pixel] * 6] * 5


def test_an_environment_that_fails_to_render_still_trains(tmp_path, capsys):
    outcome = train(request_for("toy_envs:Camerashy-v0", "steps=100"), tmp_path, local=True)
    assert outcome.summary["score"]["mean_return"] == 2
    assert "rendering raised OSError('no display')" in capsys.readouterr().out


def test_the_colour_image_is_of_the_game_that_the_agent_plays():
    sticky = EnvConfig(id="ALE/Breakout-v5", kwargs={"repeat_action_probability": 0.25})
    env, rng = RenderedAtari(sticky), np.random.default_rng(0)
    env.reset(np.array([5]))
    shown, seen = [], []
    while not (step := env.step(rng.integers(4, size=1))).ended[0]:
        grey = Image.fromarray(env.image()).convert("L").resize((84, 84), Image.Resampling.BOX)
        shown.append(np.asarray(grey))
        seen.append(step.reached["screen"][0, -1])
    env.close()
    moving = [(screens - np.mean(screens, 0)).ravel() for screens in (shown, seen)]
    assert np.corrcoef(moving)[0, 1] > 0.9
    assert env.image().shape == (210, 160, 3)
