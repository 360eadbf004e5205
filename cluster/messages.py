"""What a run tells the user as it opens and closes."""

import shlex
from pathlib import Path
from typing import Any

from ..core.checkpoints import Checkpoint
from ..core.config import Config
from ..core.scores import Score
from ..core.status import steps_per_second
from .display import clock
from .planning import Plan

_ENDINGS = {
    "solved": "Solved",
    "steps": "Reached the step budget",
    "minutes": "Reached the time budget",
    "interrupted": "Interrupted",
}
RUN_FOLDER = "Run folder: "


def whereabouts(path: Path, in_job: bool) -> str:
    watch = f"\nWatch it:   tensorboard --logdir {shlex.quote(str(path))}"
    return f"{RUN_FOLDER}{path}{'' if in_job else watch}"


def opening(plan: Plan, checkpoint: Checkpoint | None) -> list[str]:
    lines = [*plan.notices]
    if checkpoint:
        lines += [*checkpoint.notices, f"Resuming from step {plan.budget.steps_before:,}."]
    if plan.budget.is_empty:
        lines.append("Nothing is left to train. To go further, give more --steps or --minutes.")
    return lines


def training(config: Config, device: str) -> str:
    return (
        f"Training on {config.env.id}: {config.actor_count} x {config.envs_per_actor} "
        f"environments, learner on {device}"
    )


def closing(path: Path, summary: dict[str, Any], score: Score | None, resume_command: str) -> str:
    label = "Best policy:" if summary["best_policy_updates"] else "Untrained policy:"
    lines = [
        f"{_ENDINGS[summary['stop_reason']]} after {summary['env_steps']:,} steps and "
        f"{summary['updates']:,} updates, in {clock(summary['wall_seconds'])} "
        f"({steps_per_second(summary):,.0f} steps/s).",
        *([f"{label} {score}"] if score else []),
        f"Score it:    rollick eval {shlex.quote(str(path))}",
    ]
    if summary["stop_reason"] == "interrupted":
        lines.append(f"Carry on:    {resume_command}")
    return "\n".join(lines)


def nothing_learnt(config: Config, summary: dict[str, Any], start: Checkpoint | None) -> str | None:
    """Say why, if the policy that a run ends with has learnt nothing of its task."""
    changed = start is not None and start.task_changed
    updates_before = start.state["learner"]["algorithm"]["updates"] if start and changed else 0
    if summary["updates"] > updates_before:
        if summary["best_policy_updates"] or not summary["score"]:
            return None
        return "Nothing that was learnt scored more than the untrained policy."
    cause = "a whole round was played"
    if config.family.uses_replay:
        cause = f"the end of the warm-up (replay.warmup_steps={config.replay.warmup_steps:,})"
    return (
        f"Nothing was learnt{' since the change' if changed else ''}: the run ended before "
        f"{cause}. Resume it with more --steps or --minutes."
    )
