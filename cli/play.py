"""Render a run's policy as a GIF or an MP4."""

import argparse
from pathlib import Path

from .arguments import SEED, add_env_overrides, check_target_file, output_path, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=output_path, help="a run folder")
    add_env_overrides(parser)
    parser.add_argument("--to", metavar="FILE.gif|FILE.mp4", type=output_path, required=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--last", action="store_true", help="the newest policy, not the best")
    which.add_argument(
        "--stages", metavar="N", type=whole_number(2, 8), help="early to late policies side by side"
    )
    seed, seconds = whole_number(*SEED), whole_number(1, 1800)
    parser.add_argument("--seed", metavar="N", type=seed, default=0, help="default: 0")
    parser.add_argument(
        "--seconds", metavar="N", type=seconds, default=180, help="at most (default: 180)"
    )


def run(arguments: argparse.Namespace) -> int:
    from ..core.config.loading import parse_overrides
    from ..core.storage.run_folder import PolicyName, RunFolder

    to: Path = arguments.to
    check_target_file(to, ".gif", ".mp4")
    folder, overrides = RunFolder.open(arguments.run), parse_overrides(arguments.overrides)
    from ..analysis.video import spread_stages, write_video

    policies: list[PolicyName] = ["last" if arguments.last else "best"]
    if arguments.stages:
        policies = spread_stages(folder, arguments.stages)
    video = write_video(folder, policies, to, arguments.seed, arguments.seconds, overrides)
    scores = "; ".join(f"{title}: {score:g}" for title, score in video.scores.items())
    ending = f", cut at --seconds {arguments.seconds}" if video.cut_short else ""
    print(f"Wrote {to}: {video.frames:,} frames{ending}. Score of {scores}")
    return 0
