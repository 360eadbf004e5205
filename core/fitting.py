"""Defaults for an environment that has no preset, from its spaces, its limits and the budget."""

from dataclasses import dataclass

from .presets import Settings
from .types import EnvSpec

_FETCH_BYTES = 2**23
_REPLAY_BYTES = 2**32
_FEW_ACTIONS = 18


@dataclass(frozen=True)
class Traits:
    spec: EnvSpec
    time_limit: int | None = None
    reward_threshold: float | None = None


def fitted_settings(traits: Traits, steps: int | None) -> Settings:
    """`steps` is None for a budget in minutes."""
    spec, limit = traits.spec, traits.time_limit
    settings: Settings = {
        "replay.capacity": _within(_REPLAY_BYTES // spec.frame_bytes, 2_000, 100_000),
        "learner.prefetch_samples": _within(_FETCH_BYTES // spec.frame_bytes, 1, 2_048),
        "eval.solved_score": traits.reward_threshold,
        "eval.least_steps": 10_000,
        "eval.share": 0.5,
    }
    if limit:
        settings["eval.max_episode_steps"] = max(limit, 27_000)
    if steps:
        settings["replay.warmup_steps"] = _within(steps // 10, 1, 1_000)
    if spec.actions > _FEW_ACTIONS:  # the later actions of a window are seldom still the best
        settings["n_step"] = 1
    if spec.has_pictures:
        settings |= {
            "network.hidden": [256],
            "replay.samples_per_step": 8,
            "learner.batch_size": 64,
            "learner.learning_rate": 5e-4,
            "learner.prefetch_samples": min(256, settings["learner.prefetch_samples"]),
            "learner.target_period_steps": 1_000,
        }
    return settings


def _within(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
