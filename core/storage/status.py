"""Stores a run's status where other processes can read it."""

import json
from typing import Any, Literal, Self

import pydantic
from pydantic import BaseModel

from ..errors import RefusedError
from .run_folder import RunFolder

RunState = Literal["queued", "running", "finished", "stopped", "interrupted", "failed"]


class RunStatus(BaseModel, frozen=True, populate_by_name=True, serialize_by_alias=True):
    """Says how a run is doing. It is stored in the run's folder and in the ledger."""

    state: RunState = "interrupted"
    detail: str = ""
    """Says what the run waits for, or why it ended."""
    env: str = ""
    algo: str = ""
    env_steps: int = 0
    score: float | None = None
    steps_per_second: float = 0.0
    training_seconds: float = 0.0
    not_retryable: bool = pydantic.Field(default=False, alias="hopeless")
    """If true, the run failed in a way that would only happen again."""

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def was_cut_short(self) -> bool:
        """Say whether the run was ended by neither its user nor a fault of its own."""
        return self.state == "interrupted" or (self.state == "failed" and not self.not_retryable)


def steps_per_second(summary: dict[str, Any]) -> float:
    return float(summary["env_steps"] / max(summary["training_seconds"], 0.01))


def write_status(run: RunFolder, status: RunStatus) -> None:
    run.write_json("status.json", status.model_dump())


def read_status(run: RunFolder) -> RunStatus:
    """Give the current status. The run's own driver must not call this, or it loses its lock."""
    driven = run.is_locked()  # tested first, as a driver unlocks after its last write
    status = last_status(run)
    if status.is_live and not driven:
        status = status.changed(state="interrupted", detail="its driver was lost")
    if status.was_cut_short and run.stop_path.exists():
        status = status.changed(state="stopped", detail="")
    return status


def last_status(run: RunFolder) -> RunStatus:
    """Give the status as the run's driver last wrote it."""
    try:
        return RunStatus(**json.loads((run.path / "status.json").read_bytes()))
    except (OSError, ValueError, TypeError):  # the status only repeats what the folder holds
        return _from_summary(run)


def _from_summary(run: RunFolder) -> RunStatus:
    try:
        settings, summary = run.settings(), run.summary()
    except RefusedError as error:
        return RunStatus(state="failed", detail=str(error)).changed(not_retryable=True)
    status = RunStatus(env=str(settings.get("env.id")), algo=str(settings.get("algo")))
    if summary is None:
        return status
    reason, seconds = summary["stop_reason"], summary["training_seconds"]
    return status.changed(
        state="finished" if run.is_finished else "failed" if reason == "error" else "interrupted",
        detail=reason,
        env_steps=summary["env_steps"],
        score=summary["score"] and summary["score"]["mean_return"],
        steps_per_second=steps_per_second(summary),
        training_seconds=seconds,
    )
