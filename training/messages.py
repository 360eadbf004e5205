"""Words the messages that a run prints as it starts and ends."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.config.settings import Config, OffPolicyConfig
from ..core.scores import Score
from ..core.storage.checkpoints import Checkpoint
from ..core.storage.status import steps_per_second
from .display import duration
from .planning import Plan

_ENDINGS = {
    "solved": "Solved",
    "steps": "Reached the step budget",
    "minutes": "Reached the time budget",
    "plateau": "Stopped improving (eval.patience)",
    "callback": "Stopped by a callback",
    "interrupted": "Interrupted",
}
RUN_FOLDER = "Run folder: "


def folder_lines(path: Path, in_job: bool) -> str:
    watch = f"\nWatch it:   tensorboard --logdir {shlex.quote(str(path))}"
    return f"{RUN_FOLDER}{path}{'' if in_job else watch}"


def opening_lines(plan: Plan, checkpoint: Checkpoint | None) -> list[str]:
    lines = [*plan.notices]
    if checkpoint:
        lines += [*checkpoint.notices, f"Resuming from step {plan.budget.steps_before:,}."]
    if plan.budget.is_empty:
        lines.append("Nothing is left to train. To go further, give more --steps or --minutes.")
    return lines


def training_line(plan: Plan) -> str:
    config, device = plan.config, "cuda" if plan.gpu else "cpu"
    actors = f"{config.actor_count} x {config.actors.envs_per_actor} environments"
    return f"Training on {config.env.id}: {actors}, learner on {device}"


def closing_lines(
    config: Config, path: Path, summary: dict[str, Any], score: Score | None, resume_command: str
) -> str:
    label = "Best policy:" if summary["best_policy_updates"] or config.init else "Untrained policy:"
    lines = [
        f"{_ENDINGS[summary['stop_reason']]} after {summary['env_steps']:,} steps and "
        f"{summary['updates']:,} updates, in {duration(summary['wall_seconds'])} "
        f"({steps_per_second(summary):,.0f} steps/s).",
        *([f"{label} {score}"] if score else []),
        *([f"Metrics:     {score.describe_metrics()}"] if score and score.metrics else []),
        f"Score it:    rollick eval {shlex.quote(str(path))}",
    ]
    if summary["stop_reason"] == "interrupted":
        lines.append(f"Carry on:    {resume_command}")
    return "\n".join(lines)


def nothing_learnt(config: Config, summary: dict[str, Any], start: Checkpoint | None) -> str | None:
    """Say why, if the policy that a run ends with has learnt nothing of its task."""
    if config.init and summary["stop_reason"] == "solved":  # what it started from was enough
        return None
    changed = start is not None and start.task_changed
    updates_before = start.state["learner"]["trainer"]["updates"] if start and changed else 0
    if summary["updates"] > updates_before:
        if summary["best_policy_updates"] or not summary["score"]:
            return None
        first = "the policy that it started from" if config.init else "the untrained policy"
        return f"Nothing that was learnt scored more than {first}."
    cause = "a whole round was played"
    if isinstance(config, OffPolicyConfig):
        cause = f"the end of the warm-up (replay.warmup_steps={config.replay.warmup_steps:,})"
    return (
        f"Nothing was learnt{' since the change' if changed else ''}: the run ended before "
        f"{cause}. Resume it with more --steps or --minutes."
    )


def bottleneck_line(busy_shares: Mapping[str, float], config: Config, in_turns: bool) -> str:
    """Name the busiest part. The evaluator delays training only if the parts take turns."""
    replays = isinstance(config, OffPolicyConfig)
    remedies = {
        "learner": "lower replay.samples_per_step" if replays else "use a smaller model",
        "actors": "use Ray, with more --actors" if in_turns else "add cores, and more --actors",
        "replay": "raise learner.prefetch_samples" if replays else "use fewer --actors",
    } | ({"evaluator": "lower eval.share"} if in_turns else {})
    part = max(remedies, key=lambda name: busy_shares[name])
    return f"Bottleneck:  the {part}, busy {busy_shares[part]:.0%}. To ease it, {remedies[part]}."
