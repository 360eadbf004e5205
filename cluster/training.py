"""One run, from a request to its summary."""

import os
import shlex
import time
import traceback
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.algorithms import RLLIB, TABULAR
from ..core.config import Config
from ..core.loading import Request
from ..core.run_folder import RunFolder, check_usable
from ..core.scores import Score
from ..core.tables import StateIndex
from ..core.types import EnvSpec
from ..envs.factory import probe
from .charts import Charts
from .display import Display, clock
from .monitor import Monitor
from .signals import StopRequest
from .supervisor import Supervisor
from .wiring import Wiring

_ENDINGS = {
    "solved": "Solved",
    "steps": "Reached the step budget",
    "minutes": "Reached the time budget",
    "interrupted": "Interrupted",
}


@dataclass(frozen=True)
class Outcome:
    path: Path
    summary: dict[str, Any]
    signal: int | None
    """The signal that ended the run, if one did."""


def train(
    request: Request,
    out: Path | None = None,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
) -> Outcome:
    """Whatever can be refused is refused before the run folder exists."""
    if out is not None:
        check_usable(out)
    stop = StopRequest()
    with _wire(request, local, address, started or time.time()) as wiring, stop.listening():
        config = wiring.plan.config
        if out is None:
            run = RunFolder.create_under(Path("runs"), request.name, config)
        else:
            run = RunFolder.create(out, config)
        with closing(Display(run.log_path)) as display:
            try:
                summary = _supervise(wiring, run, display, stop)
            except Exception:
                display.log(traceback.format_exc())
                raise
    return Outcome(run.path, summary, stop.signal)


def checked_spec(config: Config) -> EnvSpec:
    """Refuses an environment that cannot be made, or that the algorithm cannot learn."""
    spec = probe(config.env)
    if config.family is TABULAR:
        StateIndex(spec, config.table)
    return spec


def _wire(
    request: Request, local: bool, address: str | None, started: float
) -> AbstractContextManager[Wiring]:
    # Each wiring is imported when chosen: one needs no Ray, and the other no torch in this process.
    spec = checked_spec(request.config)
    if request.config.family is RLLIB:
        from .on_ray.rllib import rllib_wiring

        return rllib_wiring(request, spec, started)
    if local:
        from .local import local_wiring

        return local_wiring(request, spec, started)
    from .on_ray.launch import ray_wiring

    return ray_wiring(request, spec, started, address or os.environ.get("RAY_ADDRESS"))


def _supervise(
    wiring: Wiring, run: RunFolder, display: Display, stop: StopRequest
) -> dict[str, Any]:
    plan, quoted = wiring.plan, shlex.quote(str(run.path))
    for notice in plan.notices:
        display.say(notice)
    display.say(f"Run folder: {run.path}\nWatch it:   tensorboard --logdir {quoted}")
    with closing(Charts(run.path, plan.config)) as charts:
        monitor = Monitor(plan.budget, charts, display)
        supervisor = Supervisor(wiring, run, monitor, stop)
        try:
            device = wiring.start()
            display.say(
                f"Training on {plan.config.env.id}: {plan.config.actor_count} x "
                f"{plan.config.envs_per_actor} environments, learner on {device}"
            )
            supervisor.train()
        finally:
            summary = supervisor.summary()
            run.write_summary(summary)
    display.say(_closing_words(summary, supervisor.score, quoted))
    return summary


def _closing_words(summary: dict[str, Any], score: Score | None, quoted_path: str) -> str:
    speed = summary["env_steps"] / max(summary["training_seconds"], 0.01)
    lines = [
        f"{_ENDINGS[summary['stop_reason']]} after {summary['env_steps']:,} steps and "
        f"{summary['updates']:,} updates, in {clock(summary['wall_seconds'])} "
        f"({speed:,.0f} steps/s).",
        *([f"Best policy: {score}"] if score else []),
        f"Score it:    rollick eval {quoted_path}",
    ]
    return "\n".join(lines)
