"""Pictures of a policy at play."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image

from ..core.config import Config
from ..core.protocols import Policy
from ..core.seeds import Purpose, env_seeds, random_stream
from ..envs.factory import make_filmed_env
from ..envs.gridworld import SIZE
from ..envs.gridworld_map import draw_map

_CLIP_FRAMES = 150
_CLIP_PIXELS = (240, 240)


@dataclass(frozen=True)
class Shot:
    picture: Image.Image
    score: float
    """So far."""
    seconds: float
    """How long it is shown at the game's own speed."""


def film(config: Config, policy: Policy, seed: int) -> Iterator[Shot]:
    """One episode, played as it would be scored. Nothing, if the environment cannot render."""
    env = make_filmed_env(config.env)
    if env is None:
        return
    with closing(env):
        rng = random_stream(seed, Purpose.REPORTING)
        observation = env.reset(env_seeds(rng, Purpose.REPORTING, 1))
        score, seconds = 0.0, 1 / env.steps_per_second
        yield Shot(Image.fromarray(env.picture()), score, seconds)
        for _ in range(config.eval.max_episode_steps):
            step = env.step(policy.act(observation, config.eval.epsilon, rng)[0])
            observation, score = step.observation, score + float(step.reward[0])
            yield Shot(Image.fromarray(env.picture()), score, seconds)
            if step.ended[0]:
                return


def illustrations(config: Config, policy: Policy) -> dict[str, bytes]:
    """GIF files by TensorBoard tag."""
    pictures = {}
    frames, seconds = [], 0.0
    for shot in islice(film(config, policy, config.seed), _CLIP_FRAMES):
        shot.picture.thumbnail(_CLIP_PIXELS, Image.Resampling.NEAREST)
        frames.append(shot.picture)
        seconds = shot.seconds
    if frames:
        pictures["play/clip"] = gif(frames, seconds)
    if config.env.id.startswith("Rollick/GridWorld"):
        every_cell = {"state": np.arange(SIZE * SIZE)[:, None]}
        actions, values = policy.act(every_cell, 0.0, np.random.default_rng(0))
        pictures["play/values_and_policy"] = gif([draw_map(actions, values)], 1)
    return pictures


def gif(frames: list[Image.Image], seconds_each: float) -> bytes:
    """It loops, and rests a moment on the last frame."""
    file = io.BytesIO()
    durations = [max(20, round(1000 * seconds_each))] * (len(frames) - 1) + [1000]
    timing = durations if len(frames) > 1 else durations[0]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=timing, loop=0)
    return file.getvalue()
