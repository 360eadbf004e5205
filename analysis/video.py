"""Writes a run's policy at play as a GIF or an MP4."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..actors.filming import Shot, film, gif
from ..core.errors import RefusedError
from ..core.run_folder import PolicyName, RunFolder
from .scoring import load_player

_PANEL_PIXELS = (400, 400)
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
    films = {
        f"{name:,} steps" if isinstance(name, int) else name: film(
            config, load_player(run, name), seed
        )
        for name in policies
    }
    shots = {title: shot for title, each in films.items() if (shot := next(each, None))}
    if not shots:
        raise RefusedError(f"{config.env.id} cannot render as rgb_array")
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
    partial = to.with_name(f".{to.name}.partial")
    try:
        if to.suffix.lower() == ".gif":
            partial.write_bytes(gif([frame.quantize(64) for frame in frames], seconds_each))
        else:
            _write_mp4(partial, frames, seconds_each)
        partial.replace(to)
    finally:
        partial.unlink(missing_ok=True)
    scores = {title: shot.score for title, shot in shots.items()}
    return Video(count, scores, cut_short=next(everything, None) is not None)


def _side_by_side(shots: dict[str, Shot]) -> Image.Image:
    for shot in shots.values():
        shot.picture.thumbnail(_PANEL_PIXELS)
    width, height = next(iter(shots.values())).picture.size
    size = (len(shots) * (width + _GAP_PIXELS) - _GAP_PIXELS, height + _CAPTION_PIXELS)
    frame = Image.new("RGB", (size[0] + size[0] % 2, size[1] + size[1] % 2), (40, 40, 40))
    pen, font = ImageDraw.Draw(frame), ImageFont.load_default(12)
    for index, (title, shot) in enumerate(shots.items()):
        left = index * (width + _GAP_PIXELS)
        frame.paste(shot.picture, (left, _CAPTION_PIXELS))
        pen.text((left + 4, 3), f"{title}: {shot.score:g}", "white", font)
    return frame  # of even size, which H.264 needs


def _write_mp4(path: Path, frames: Iterator[Image.Image], seconds_each: float) -> None:
    first = next(frames)
    with av.open(str(path), "w", format="mp4") as file:
        stream = file.add_stream("h264", Fraction(1 / seconds_each).limit_denominator(1000))
        stream.width, stream.height = first.size
        stream.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        file.mux(stream.encode())
