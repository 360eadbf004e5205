"""Tuned settings by name. Each states only where it differs from the defaults in `config`."""

from typing import Any

Settings = dict[str, Any]
"""Values by dotted name, such as `replay.capacity`."""

ATARI: Settings = {
    "steps": 1_000_000,
    "n_step": 5,
    "network.hidden": [512],
    "actors.envs": 32,
    "actors.chunk_steps": 256,
    "actors.clip_rewards": True,
    "actors.cut_at_life_loss": True,
    "exploration.base": 0.05,
    "exploration.spread": 1.0,
    "exploration.decay_share": 0.15,
    "replay.capacity": 300_000,
    "replay.warmup_steps": 10_000,
    "replay.samples_per_step": 4,
    "learner.learning_rate": 5e-4,
    "learner.target_period_steps": 6_400,
    "learner.broadcast_period_steps": 512,
    "learner.prefetch_samples": 256,
    "eval.epsilon": 0.01,
    "eval.period_steps": 50_000,
    "eval.share": 0.1,
}

_GRIDWORLD: Settings = {
    "steps": 200_000,
    "gamma": 0.98,
    "network.hidden": [64, 64],
    "exploration.spread": 3.0,
    "replay.samples_per_step": 8,
}

PRESETS: dict[str, Settings] = {
    "breakout": {**ATARI, "env.id": "ALE/Breakout-v5"},
    "cartpole": {
        "env.id": "CartPole-v1",
        "steps": 300_000,
        "n_step": 5,
        "eval.share": 1.0,
        "eval.solved_score": 475,
    },
    "gridworld": {**_GRIDWORLD, "env.id": "Rollick/GridWorld-v0", "eval.solved_score": -3},
    "gridworld-stochastic": {
        **_GRIDWORLD,
        "env.id": "Rollick/GridWorldStochastic-v0",
        "eval.episodes": 100,
        "eval.share": 1.0,
        "eval.solved_score": -4.35,  # the best policy's mean is -4.086
        "eval.confirm_episodes": 2_000,
    },
}


def is_atari(env_id: str) -> bool:
    return env_id.removeprefix("ale_py:").startswith("ALE/")


def defaults_for(env_id: str) -> Settings:
    return ATARI if is_atari(env_id) else {}
