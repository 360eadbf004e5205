"""Trains the runs of a sweep that are not finished yet."""

import os
from itertools import count

from ..core.errors import RefusedError
from ..core.run_folder import RunFolder
from ..core.scores import format_score
from .on_ray.session import ray_session
from .sweeps import SweptRun


def finish_sweep(runs: list[SweptRun], address: str | None) -> None:
    waiting = [run for run in runs if not run.is_finished]
    print(f"{len(runs)} runs: {len(runs) - len(waiting)} finished, {len(waiting)} to train.")
    if not waiting:
        return
    numbers = count(1)

    def announce(run: SweptRun) -> None:
        if run.is_finished and (summary := RunFolder(run.path).summary()):
            print(
                f"{next(numbers)}/{len(waiting)} {run.path.parent.name}/{run.path.name}: "
                f"{format_score(summary['score']['mean_return'])} after "
                f"{summary['env_steps']:,} steps",
                flush=True,
            )

    with ray_session(address or os.environ.get("RAY_ADDRESS")) as environment:
        from .on_ray.tuning import run_trials

        errors = run_trials(waiting, environment, announce)
    if errors:
        raise RuntimeError(f"{len(errors)} of {len(waiting)} runs failed") from errors[0]
    if missing := [run for run in waiting if not run.is_finished]:
        raise RefusedError(
            f"{len(missing)} runs are not finished, such as {missing[0].path}. Run the same "
            f"command to go on. On a cluster, --out must be on storage that every node shares."
        )
