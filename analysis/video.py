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

from ..actors.filming import Shot, film, fitted, gif
from ..core.errors import RefusedError
from ..core.files import writing_output
from ..core.run_folder import PolicyName, RunFolder
from ..envs.factory import make_filmed_env, rendering_config
from .scoring import load_player

_PANEL_SIDE = 400
_MIN_PANEL_WIDTH = 160  # room for the caption
_CAPTION_PIXELS = 20
_GAP_PIXELS = 4


@dataclass(frozen=True)
class Video:
    frames: int
    scores: dict[str, float]
    """By panel."""
    cut_short: bool


def spread_stages(run: RunFolder, count: int) -> list[PolicyName]:
    """From the first to the last, as evenly as the run has kept them."""
    stages = run.stages()
    if not stages:
        raise RefusedError(f"{run.path} has kept no earlier policies")
    picks = np.linspace(0, len(stages) - 1, min(count, len(stages))).round().astype(int)
    return [stages[pick] for pick in picks]


def write_video(
    run: RunFolder, policies: list[PolicyName], to: Path, seed: int, seconds: float
) -> Video:
    """A panel for each policy, all on the same seed. One that ends first holds its last moment."""
    config = run.config()
    torch.set_num_threads(1)  # one picture at a time is too little to share out
    players = {_title(name): load_player(run, name) for name in policies}
    if (rendering := rendering_config(config.env)) is None:
        raise RefusedError(f"{config.env.id} cannot render as rgb_array")
    with ExitStack() as held:
        file, films = held.enter_context(writing_output(to)), {}
        for title, player in players.items():
            env = make_filmed_env(rendering, config.recovery.stall_seconds)
            films[title] = film(held.enter_context(closing(env)), config.eval, player, seed)
        return _write(films, file, to.suffix.lower(), seconds)


def _title(name: PolicyName) -> str:
    return f"{name:,} steps" if isinstance(name, int) else name


def _write(films: dict[str, Iterator[Shot]], file: BinaryIO, suffix: str, seconds: float) -> Video:
    shots = {title: next(each) for title, each in films.items()}
    seconds_each = next(iter(shots.values())).seconds
    count = 0

    def moments() -> Iterator[Image.Image]:
        nonlocal count
        for later in itertools.chain([()], itertools.zip_longest(*films.values())):
            shots.update({title: shot for title, shot in zip(films, later, strict=False) if shot})
            count += 1
            yield _side_by_side(shots)

    everything = moments()
    frames = itertools.islice(everything, math.ceil(seconds / seconds_each))
    if suffix == ".gif":
        file.write(gif([frame.quantize(64) for frame in frames], seconds_each))
    else:
        _write_mp4(file, frames, seconds_each)
    scores = {title: shot.score for title, shot in shots.items()}
    return Video(count, scores, cut_short=next(everything, None) is not None)


def _side_by_side(shots: dict[str, Shot]) -> Image.Image:
    pictures = [fitted(s.picture, _PANEL_SIDE, Image.Resampling.BICUBIC) for s in shots.values()]
    width, height = max(pictures[0].width, _MIN_PANEL_WIDTH), pictures[0].height
    size = (len(shots) * (width + _GAP_PIXELS) - _GAP_PIXELS, height + _CAPTION_PIXELS)
    frame = Image.new("RGB", (size[0] + size[0] % 2, size[1] + size[1] % 2), (40, 40, 40))
    pen, font = ImageDraw.Draw(frame), ImageFont.load_default(12)
    for index, (title, shot) in enumerate(shots.items()):
        left = index * (width + _GAP_PIXELS)
        frame.paste(pictures[index], (left + (width - pictures[index].width) // 2, _CAPTION_PIXELS))
        pen.text((left + 4, 3), f"{title}: {shot.score:g}", "white", font)
    return frame  # of even size, which H.264 needs


def _write_mp4(target: BinaryIO, frames: Iterator[Image.Image], seconds_each: float) -> None:
    first = next(frames)
    with av.open(target, "w", format="mp4") as file:
        stream = file.add_stream("h264", Fraction(1 / seconds_each).limit_denominator(1000))
        stream.width, stream.height = first.size
        stream.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        file.mux(stream.encode())
