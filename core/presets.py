"""Tuned settings. Each states only where it differs from the defaults in `config`.

A run starts from its environment's settings, which are Ape-X's. Its algorithm's go on top of those,
and then any that are tuned for that algorithm on that kind of environment.
"""

from typing import Any

Settings = dict[str, Any]
"""Values by dotted name, such as `replay.capacity`."""

PRESETS = {
    "breakout": "ALE/Breakout-v5",
    "cartpole": "CartPole-v1",
    "gridworld": "Rollick/GridWorld-v0",
    "gridworld-stochastic": "Rollick/GridWorldStochastic-v0",
    "lunarlander": "LunarLander-v3",
}

_KINDS: dict[str, Settings] = {
    "atari": {
        "steps": 1_000_000,
        "n_step": 5,
        "network.hidden": [512],
        "network.scaling": False,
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
        "learner.munchausen": 0.9,
        "learner.target_period_steps": 3_200,
        "learner.broadcast_period_steps": 512,
        "learner.prefetch_samples": 256,
        "eval.epsilon": 0.01,
        "eval.period_steps": 50_000,
        "eval.share": 0.1,
    },
    "cartpole": {
        "steps": 300_000,
        "n_step": 5,
        "network.scaling": False,
        "eval.share": 1.0,
        # Position, speed, angle and angular speed.
        "table.bins": [[-2.4, 2.4, 3], [-1.5, 1.5, 3], [-0.21, 0.21, 8], [-1.5, 1.5, 8]],
    },
    "gridworld": {
        "steps": 200_000,
        "gamma": 0.98,
        "network.hidden": [64, 64],
        "network.scaling": False,
        "exploration.spread": 3.0,
        "replay.samples_per_step": 8,
    },
}

_ENVIRONMENTS: dict[str, tuple[str, Settings]] = {
    "CartPole-v0": ("cartpole", {"eval.solved_score": 195}),
    "CartPole-v1": ("cartpole", {"eval.solved_score": 475}),
    "Rollick/GridWorld-v0": ("gridworld", {"eval.solved_score": -3}),
    "Rollick/GridWorldStochastic-v0": (
        "gridworld",
        {
            "eval.episodes": 100,
            "eval.share": 1.0,
            "eval.solved_score": -4.35,  # the best policy's mean is -4.086
            "eval.confirm_episodes": 2_000,
        },
    ),
}

# With a quarter of the pixels, a minute holds far more steps, and each teaches about as much.
_APEX_ON_ATARI: Settings = {
    "n_step": 3,
    "env.screen_size": 42,
    "network.convolutions": [[32, 6, 3], [64, 3, 2], [64, 3, 1]],
    "network.hidden": [256],
    "exploration.decay_share": 0.05,
    "replay.capacity": 500_000,
    "learner.batch_size": 64,
    "learner.double": False,
    "learner.target_period_steps": 1_024,
    "learner.broadcast_period_steps": 1_024,
    "learner.prefetch_samples": 512,
    "eval.period_steps": 100_000,
    "eval.share": 0.04,
}
FULL_SIZE = 84
FULL_SCREEN: Settings = {"env.screen_size": FULL_SIZE, "network.convolutions": None}
_APEX_ON_ATARI_WITH_A_GPU: Settings = {
    "network.convolutions": [[32, 4, 2], [64, 4, 2], [64, 3, 1]],
    "network.hidden": [512],
    "actors.chunk_steps": 1_024,
    "replay.capacity": 1_000_000,
    "replay.samples_per_step": 8,
    "learner.batch_size": 256,
    "learner.target_period_steps": 4_096,
    "learner.broadcast_period_steps": 4_096,
    "learner.prefetch_samples": 2_048,
}
_ENVS_PER_CORE = 8
_MOST_ENVS = 128  # more actors than these keep busy would only wait for the replay

_DQN: Settings = {
    "n_step": 1,
    "network.dueling": False,
    "network.layer_norm": False,
    "exploration.base": 0.05,
    "exploration.spread": 0,
    "exploration.decay_share": 0.1,
    "replay.alpha": 0,
    "replay.samples_per_step": 8,  # an update every 4 steps
    "learner.batch_size": 32,
    "learner.double": False,
    "learner.munchausen": 0,
}
_DQN_TUNED: dict[str, Settings] = {
    "atari": {
        "exploration.base": 0.01,
        "learner.learning_rate": 2.5e-4,
        "learner.adam_epsilon": 1.5e-4,
        "learner.target_period_steps": 2_000,
    },
    # With one-step returns and no double Q, quicker target copies let the values run away.
    "cartpole": {"gamma": 0.97, "learner.learning_rate": 2e-3, "learner.target_period_steps": 1000},
}
_POLICY_GRADIENT: Settings = {
    "network.dueling": False,
    "network.layer_norm": False,
    "learner.ramp_updates": 1,
}

_RLLIB: Settings = {"env.flatten": True}

_APEX_ON_CARTPOLE: Settings = {
    "gamma": 0.997,
    "n_step": 20,
    "network.hidden": [64, 64],
    "network.scaling": True,
    "exploration.base": 0.3,
    "exploration.spread": 2.0,
    "exploration.decay_share": 0.01,
    "learner.learning_rate": 4e-3,
    "learner.target_period_steps": 128,
    # A policy that balances comes and goes, so each is looked at.
    "eval.episodes": 16,
    "eval.period_steps": 1_000,
    "eval.share": 20.0,
}

_ALGORITHMS: dict[str, tuple[Settings, dict[str, Settings]]] = {
    "apex": ({}, {"cartpole": _APEX_ON_CARTPOLE}),
    "rllib-dqn": (_RLLIB, {}),
    "rllib-ppo": (_RLLIB, {}),
    "dqn": (_DQN, _DQN_TUNED),
    "dueling-dqn": (_DQN | {"network.dueling": True}, _DQN_TUNED),
    "q-learning": (
        {
            "n_step": 1,
            "env.flatten": True,
            "exploration.start": 0.99,
            "exploration.base": 0.05,
            "exploration.spread": 0,
            "exploration.decay_share": 0.3,
            "learner.learning_rate": 0.2,
            "learner.ramp_updates": 1,
            "learner.final_learning_rate_share": 1,
            "learner.device": "cpu",
        },
        {"gridworld": {"gamma": 0.8}},
    ),
    "reinforce": (
        _POLICY_GRADIENT | {"actors.envs": 8, "learner.learning_rate": 3e-3},
        {"atari": {"learner.learning_rate": 2.5e-4, "policy.entropy_bonus": 0.01}},
    ),
    "actor-critic": (
        _POLICY_GRADIENT | {"n_step": 1, "policy.entropy_bonus": 0.01},
        {"atari": {"n_step": 5, "learner.learning_rate": 2.5e-4, "policy.critic_rate_factor": 1}},
    ),
}


def is_atari(env_id: str) -> bool:
    return env_id.removeprefix("ale_py:").startswith("ALE/")


def defaults_for(
    env_id: str, algo: str, like: str | None = None, fitted: Settings | None = None
) -> Settings:
    """`like` is the id of the preset that the user named, which may not be `env_id`.

    `fitted` stands in for the settings of an environment that has none of its own.
    """
    known = env_id if like is None or env_id in _ENVIRONMENTS or is_atari(env_id) else like
    kind, own = ("atari", {}) if is_atari(known) else _ENVIRONMENTS.get(known, ("other", {}))
    general, tuned = _ALGORITHMS.get(algo, ({}, {}))
    if algo == "apex" and is_atari(env_id):
        own = _APEX_ON_ATARI
    return {"env.id": env_id} | _KINDS.get(kind, fitted or {}) | own | general | tuned.get(kind, {})


def gpu_settings(env_id: str, algo: str, cores: int) -> Settings:
    """What changes when the learner has a GPU, and the emulator all the cores."""
    if algo != "apex" or not is_atari(env_id):
        return {}
    envs = min(max(_KINDS["atari"]["actors.envs"], _ENVS_PER_CORE * cores), _MOST_ENVS)
    return _APEX_ON_ATARI_WITH_A_GPU | {"actors.envs": envs}
