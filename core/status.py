"""How a run is doing, as other processes can see it."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from .errors import RefusedError
from .run_folder import RunFolder

RunState = Literal["queued", "running", "finished", "stopped", "interrupted", "failed"]


@dataclass(frozen=True)
class RunStatus:
    state: RunState = "interrupted"
    detail: str = ""
    """What it waits for, or why it ended."""
    env: str = ""
    algo: str = ""
    env_steps: int = 0
    score: float | None = None
    steps_per_second: float = 0.0
    training_seconds: float = 0.0
    hopeless: bool = False
    """It failed in a way that would only happen again."""

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def was_cut_short(self) -> bool:
        """By neither its user nor a fault of its own."""
        return self.state == "interrupted" or (self.state == "failed" and not self.hopeless)


def steps_per_second(summary: dict[str, Any]) -> float:
    return float(summary["env_steps"] / max(summary["training_seconds"], 0.01))


def write_status(run: RunFolder, status: RunStatus) -> None:
    run.write_json("status.json", asdict(status))


def read_status(run: RunFolder) -> RunStatus:
    """Not for the run's own driver, which would lose its lock by testing it."""
    driven = run.is_locked()  # first: a driver writes its last status before it lets go
    status = last_status(run)
    if status.is_live and not driven:
        status = replace(status, state="interrupted", detail="its driver was lost")
    if status.was_cut_short and run.stop_path.exists():
        status = replace(status, state="stopped", detail="")
    return status


def last_status(run: RunFolder) -> RunStatus:
    """As its driver left it."""
    try:
        return RunStatus(**json.loads((run.path / "status.json").read_bytes()))
    except (OSError, ValueError, TypeError):  # the status only repeats what the folder holds
        return _from_summary(run)


def _from_summary(run: RunFolder) -> RunStatus:
    try:
        config, summary = run.config(), run.summary()
    except RefusedError as error:
        return RunStatus("failed", str(error), hopeless=True)
    status = RunStatus(env=config.env.id, algo=config.algo)
    if summary is None:
        return status
    reason, seconds = summary["stop_reason"], summary["training_seconds"]
    return replace(
        status,
        state="finished" if run.is_finished else "failed" if reason == "error" else "interrupted",
        detail=reason,
        env_steps=summary["env_steps"],
        score=summary["score"] and summary["score"]["mean_return"],
        steps_per_second=steps_per_second(summary),
        training_seconds=seconds,
    )
