"""Pictures of a policy at play."""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from PIL import Image

from ..core import clock
from ..core.config import Config, EnvConfig, EvalConfig
from ..core.protocols import Policy
from ..core.seeds import Purpose, env_seeds, random_stream
from ..envs.factory import FilmedEnv, make_filmed_env, rendering_config
from ..envs.gridworld import SIZE
from ..envs.gridworld_map import draw_map

_CLIP_FRAMES = 150
_CLIP_SIDE = 240
_CLIP_SECONDS = 5.0  # a clip that is slow to make is cut short
_FRAME_SECONDS = 10.0
_MIN_SIDE = 240


@dataclass(frozen=True)
class Shot:
    picture: Image.Image
    score: float
    """So far."""
    seconds: float
    """How long it is shown at the game's own speed."""


def film(env: FilmedEnv, config: EvalConfig, policy: Policy, seed: int) -> Iterator[Shot]:
    """Play one episode as it would be scored."""
    rng = random_stream(seed, Purpose.REPORTING)
    observation = env.reset(env_seeds(rng, Purpose.REPORTING, 1))
    score, seconds = 0.0, 1 / env.steps_per_second
    yield Shot(Image.fromarray(env.picture()), score, seconds)
    for _ in range(config.max_episode_steps):
        step = env.step(policy.act(observation, config.epsilon, rng)[0])
        observation, score = step.observation, score + float(step.reward[0])
        yield Shot(Image.fromarray(env.picture()), score, seconds)
        if step.ended[0]:
            return


def fitted(picture: Image.Image, max_side: int, resampling: Image.Resampling) -> Image.Image:
    """Shrink a large picture, or enlarge a small one by a whole factor so that it stays sharp."""
    if (side := max(picture.size)) < _MIN_SIDE:
        factor = _MIN_SIDE // side
        return picture.resize(
            (factor * picture.width, factor * picture.height), Image.Resampling.NEAREST
        )
    picture.thumbnail((max_side, max_side), resampling)
    return picture


class ClipMaker:
    """Makes TensorBoard's clips of a run's policies."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._env: FilmedEnv | None = None

    @cached_property
    def _rendering(self) -> EnvConfig | None:
        return rendering_config(self._config.env)

    def prepare(self) -> None:
        """Start the next clip's environment early, since it may need a new process."""
        if self._env is None and self._rendering:
            self._env = make_filmed_env(self._rendering, _FRAME_SECONDS)

    def clips(self, policy: Policy) -> dict[str, bytes]:
        """Give GIF files by TensorBoard tag: none, if the environment cannot render."""
        self.prepare()
        env, self._env = self._env, None
        if env is None:
            return {}
        with closing(env):
            frames, began = [], None
            for shot in islice(
                film(env, self._config.eval, policy, self._config.seed), _CLIP_FRAMES
            ):
                frames.append(fitted(shot.picture, _CLIP_SIDE, Image.Resampling.NEAREST))
                if clock.now() - (began := began or clock.now()) > _CLIP_SECONDS:
                    break
        pictures = {"play/clip": gif(frames, shot.seconds)}
        if self._config.env.id.startswith("Rollick/GridWorld"):
            every_cell = {"state": np.arange(SIZE * SIZE)[:, None]}
            actions, values = policy.act(every_cell, 0.0, np.random.default_rng(0))
            pictures["play/values_and_policy"] = gif([draw_map(actions, values)], 1)
        return pictures

    def close(self) -> None:
        if self._env:
            self._env.close()


def gif(frames: list[Image.Image], seconds_each: float) -> bytes:
    """It loops, and rests a moment on the last frame."""
    file = io.BytesIO()
    durations = [max(20, round(1000 * seconds_each))] * (len(frames) - 1) + [1000]
    timing = durations if len(frames) > 1 else durations[0]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=timing, loop=0)
    return file.getvalue()
