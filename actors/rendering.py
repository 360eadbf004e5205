"""Renders a policy at play."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from PIL import Image

from ..core import clock
from ..core.config.settings import Config, EnvConfig, EvalConfig
from ..core.protocols import Policy
from ..core.seeds import Purpose, env_seeds, random_stream
from ..envs.factory import RenderedEnv, make_rendered_env, rendering_config
from ..envs.gridworld import SIZE, draw_map

_CLIP_FRAMES = 150
_CLIP_SIDE = 240
_MIN_CLIP_SECONDS, _MAX_CLIP_SECONDS = 1.0, 5.0  # a clip that is slow to make is cut short
_FRAME_SECONDS = 10.0
_MIN_SIDE = 240


@dataclass(frozen=True)
class Frame:
    """Holds one rendered moment of an episode."""

    image: Image.Image
    score: float
    """The return so far."""
    seconds: float
    """How long it is shown at the game's own speed."""


def render_episode(
    env: RenderedEnv, config: EvalConfig, policy: Policy, seed: int
) -> Iterator[Frame]:
    """Play one episode as it would be scored."""
    rng = random_stream(seed, Purpose.REPORTING)
    observation = env.reset(env_seeds(rng, Purpose.REPORTING, 1))
    state, score, seconds = policy.initial_state(1), 0.0, 1 / env.steps_per_second
    yield Frame(Image.fromarray(env.image()), score, seconds)
    for _ in range(config.max_episode_steps):
        action, _, state = policy.act(observation, state, rng)
        step = env.step(action)
        state = policy.observe(state, step.reward)
        observation, score = step.observation, score + float(step.reward[0])
        yield Frame(Image.fromarray(env.image()), score, seconds)
        if step.ended[0]:
            return


def fitted(image: Image.Image, max_side: int, resampling: Image.Resampling) -> Image.Image:
    """Shrink a large image, or enlarge a small one by a whole factor so that it stays sharp."""
    if (side := max(image.size)) < _MIN_SIDE:
        factor = _MIN_SIDE // side
        return image.resize((factor * image.width, factor * image.height), Image.Resampling.NEAREST)
    image.thumbnail((max_side, max_side), resampling)
    return image


class ClipMaker:
    """Makes TensorBoard's clips of a run's policies."""

    def __init__(self, config: Config, has_q_values: bool) -> None:
        self._config, self._has_q_values = config, has_q_values
        self._env: RenderedEnv | None = None

    @cached_property
    def _rendering(self) -> EnvConfig | None:
        return rendering_config(self._config.eval_env)

    def prepare(self) -> None:
        """Start the next clip's environment early, since it may need a new process."""
        if self._env is None and self._rendering:
            self._env = make_rendered_env(self._rendering, _FRAME_SECONDS)

    def clips(self, policy: Policy, deadline: float = math.inf) -> dict[str, bytes]:
        """Give GIF files by TensorBoard tag: none, if the environment cannot render."""
        self.prepare()
        env, self._env = self._env, None
        if env is None:
            return {}
        with closing(env):
            frames, began = [], None
            seconds = min(max(deadline - clock.now(), _MIN_CLIP_SECONDS), _MAX_CLIP_SECONDS)
            for shown in islice(
                render_episode(env, self._config.eval, policy, self._config.seed), _CLIP_FRAMES
            ):
                frames.append(fitted(shown.image, _CLIP_SIDE, Image.Resampling.NEAREST))
                if clock.now() - (began := began or clock.now()) > seconds:
                    break
        images = {"play/clip": gif(frames, shown.seconds)}
        if self._config.env.id.startswith("Rollick/GridWorld"):
            q = policy.preferences({"state": np.arange(SIZE * SIZE)[:, None]})
            actions, values = q.argmax(1), np.where(self._has_q_values, q.max(1), np.nan)
            images["play/values_and_policy"] = gif([draw_map(actions, values)], 1)
        return images

    def close(self) -> None:
        if self._env:
            self._env.close()


def gif(images: Iterable[Image.Image], seconds_each: float) -> bytes:
    """It loops, and rests a moment on the last frame."""
    file = io.BytesIO()
    frames = [image.quantize(method=Image.Quantize.FASTOCTREE) for image in images]
    durations = [max(20, round(1000 * seconds_each))] * (len(frames) - 1) + [1000]
    timing = durations if len(frames) > 1 else durations[0]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=timing, loop=0)
    return file.getvalue()
