"""Writes a run's policy at play as a GIF or an MP4."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..actors.rendering import Frame, fitted, gif, render_episode
from ..core.config.settings import Settings
from ..core.errors import RefusedError
from ..core.storage.files import writing_output
from ..core.storage.run_folder import PolicyName, RunFolder
from ..envs.factory import make_rendered_env, rendering_config
from .policy import TrainedPolicy, scoring_config

_PANEL_SIDE = 400
_MIN_PANEL_WIDTH = 160  # the caption needs this much room
_CAPTION_PIXELS = 20
_GAP_PIXELS = 4


@dataclass(frozen=True)
class Video:
    """Describes a video that was written."""

    frames: int
    scores: dict[str, float]
    """Holds each panel's score, by its title."""
    cut_short: bool


def spread_stages(run: RunFolder, count: int) -> list[PolicyName]:
    """Pick `count` of the run's saved stages, spread evenly from the first to the last."""
    stages = run.stages()
    if not stages:
        raise RefusedError(f"{run.path} has kept no earlier policies")
    picks = np.linspace(0, len(stages) - 1, min(count, len(stages))).round().astype(int)
    return [stages[pick] for pick in picks]


def write_video(
    run: RunFolder,
    policies: list[PolicyName],
    to: Path,
    seed: int,
    seconds: float,
    overrides: Settings | None = None,
) -> Video:
    """Render a panel for each policy, on one seed. A panel that ends holds its last frame."""
    torch.set_num_threads(1)  # one image at a time is too little to gain from more threads
    trained = TrainedPolicy(config := scoring_config(run, overrides or {}))
    players = {
        _title(name): trained.with_weights(run.load_policy(name)).policy for name in policies
    }
    if (rendering := rendering_config(config.env)) is None:
        raise RefusedError(f"{config.env.id} cannot render as rgb_array")
    with ExitStack() as held:
        file, episodes = held.enter_context(writing_output(to)), {}
        for title, player in players.items():
            env = make_rendered_env(rendering, config.recovery.stall_seconds)
            held.enter_context(closing(env))
            episodes[title] = render_episode(env, config.eval, player, seed)
        return _write(episodes, file, to.suffix.lower(), seconds)


def _title(name: PolicyName) -> str:
    return f"{name:,} steps" if isinstance(name, int) else name


def _write(
    episodes: dict[str, Iterator[Frame]], file: BinaryIO, suffix: str, seconds: float
) -> Video:
    latest = {title: next(each) for title, each in episodes.items()}
    seconds_each = next(iter(latest.values())).seconds
    count = 0

    def composed() -> Iterator[Image.Image]:
        nonlocal count
        for later in itertools.chain([()], itertools.zip_longest(*episodes.values())):
            pairs = zip(episodes, later, strict=False)
            latest.update({title: shown for title, shown in pairs if shown})
            count += 1
            yield _side_by_side(latest)

    everything = composed()
    frames = itertools.islice(everything, math.ceil(seconds / seconds_each))
    if suffix == ".gif":
        file.write(gif(frames, seconds_each))
    else:
        _write_mp4(file, frames, seconds_each)
    scores = {title: shown.score for title, shown in latest.items()}
    return Video(count, scores, cut_short=next(everything, None) is not None)


def _side_by_side(latest: dict[str, Frame]) -> Image.Image:
    images = [fitted(s.image, _PANEL_SIDE, Image.Resampling.BICUBIC) for s in latest.values()]
    width, height = max(images[0].width, _MIN_PANEL_WIDTH), images[0].height
    size = (len(latest) * (width + _GAP_PIXELS) - _GAP_PIXELS, height + _CAPTION_PIXELS)
    frame = Image.new("RGB", (size[0] + size[0] % 2, size[1] + size[1] % 2), (40, 40, 40))
    pen, font = ImageDraw.Draw(frame), ImageFont.load_default(12)
    for index, (title, shown) in enumerate(latest.items()):
        left = index * (width + _GAP_PIXELS)
        frame.paste(images[index], (left + (width - images[index].width) // 2, _CAPTION_PIXELS))
        pen.text((left + 4, 3), f"{title}: {shown.score:g}", "white", font)
    return frame  # its sides are even, as H.264 needs


def _write_mp4(target: BinaryIO, frames: Iterator[Image.Image], seconds_each: float) -> None:
    first = next(frames)
    with av.open(target, "w", format="mp4") as file:
        stream = file.add_stream("h264", Fraction(1 / seconds_each).limit_denominator(1000))
        stream.width, stream.height = first.size
        stream.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        file.mux(stream.encode())
