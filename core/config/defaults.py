"""Gives the defaults that follow from the environment: tuned presets, or settings fitted to it.

Each states only where it differs from the declared defaults. An agent takes those that it reads.
"""

import math
from dataclasses import dataclass, field

from ..specs import EnvSpec
from .settings import Settings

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

FULL_SIZE = 84
# With a quarter of the pixels, a minute of Atari holds far more steps, and each teaches as much.
SMALL_SCREEN: Settings = {
    "env.screen_size": 42,
    "network.convolutions": [[32, 6, 3], [64, 3, 2], [64, 3, 1]],
    "network.hidden": [256],
    "eval.period_steps": 100_000,
    "eval.share": 0.04,
}
MAX_EPISODE_SPAN = 256
"""By default, a memory learns across at most this many steps."""


_FETCH_BYTES = 2**23
_REPLAY_BYTES = 2**32
_FEW_ACTIONS = 18
_USUAL_ENVS = 16
_SLOW_SECONDS = 0.002  # for a quicker step, a pipe to another process would cost too large a share
_STEPS_PER_RESET = 200  # a guess, since the probe plays no whole episode


def is_atari(env_id: str) -> bool:
    return env_id.removeprefix("ale_py:").startswith("ALE/")


@dataclass(frozen=True)
class EnvCost:
    """Says what one copy of an environment took when it was probed."""

    step_seconds: float = 0.0
    cpu_seconds: float = 0.0
    """The part of a step that was computing in this process, and not waiting."""
    nbytes: int = 0
    reset_seconds: float = 0.0
    build_seconds: float = 0.0
    build_cpu_seconds: float = 0.0

    @property
    def mean_step_seconds(self) -> float:
        return self.step_seconds + self.reset_seconds / _STEPS_PER_RESET

    @property
    def is_slow(self) -> bool:
        return self.mean_step_seconds >= _SLOW_SECONDS


@dataclass(frozen=True)
class EnvTraits:
    """Holds what probing an environment found out about it."""

    spec: EnvSpec
    time_limit: int | None = None
    reward_threshold: float | None = None
    cost: EnvCost = EnvCost()
    interferes: bool = False
    """Whether two copies in one process disturb each other."""
    vector_size: int | None = None
    """The copies in each `VectorEnv`, if the target makes one. It is 1 if any number can be had."""
    episode_steps: int | None = None
    """The steps of a long episode. It is measured only for an agent that fits itself to that."""


@dataclass(frozen=True)
class Task:
    """Holds all that a default may depend on."""

    env_id: str
    chosen: Settings
    """The user gave these settings."""
    preset_id: str | None = None
    """The user named this preset. Its settings also apply to an `env_id` that has no preset."""
    traits: EnvTraits | None = None
    """It is None until the environment has been probed."""
    gpu_cores: int | None = None
    """The actors can use this many cores. It is set only if the learner has a GPU."""
    for_simulator: Settings = field(default_factory=dict)
    """These settings fit the cost of a slow simulator. They go over the agent's defaults."""

    @property
    def kind(self) -> str:
        """Give `atari`, `cartpole`, `gridworld` or `other`."""
        return self._preset[0]

    def environment_defaults(self) -> Settings:
        """Give a preset's settings, or those fitted to an environment that has none."""
        kind, own = self._preset
        defaults = _KINDS.get(kind) or (_fitted(self.traits, self.steps) if self.traits else {})
        if self.env_id.startswith("HalfCheetah-"):  # its registered 4,800 is half of a good score
            own = {"eval.solved_score": None}
        if self.traits and (copies := self.chosen.get("actors.envs")) and not is_atari(self.env_id):
            own = own | {"eval.envs": min(int(float(copies)), 16)}  # a copy may be costly
        if self.traits and (size := self.traits.vector_size):
            whole_vectors = math.ceil(_USUAL_ENVS / size) * size
            own = own | {"actors.envs": whole_vectors, "eval.envs": min(whole_vectors, 1_024)}
        return defaults | own | ({"steps": None} if self.chosen.get("minutes") is not None else {})

    @property
    def full_screen_if_asked(self) -> Settings:
        """Give what goes over `SMALL_SCREEN` if the user wants the full one, or has an encoder."""
        if self.chosen.get("network.encoder") or self.chosen.get("env.screen_size") == FULL_SIZE:
            return {"env.screen_size": FULL_SIZE, "network.convolutions": None}
        return {}

    def whole_number(self, key: str, usual: int) -> int:
        """Give the user's value for a setting, unless it is one that validation will refuse."""
        given = self.chosen.get(key)
        return int(given) if isinstance(given, int | float) and 1 <= given < math.inf else usual

    @property
    def _preset(self) -> tuple[str, Settings]:
        has_its_own = self.env_id in _ENVIRONMENTS or is_atari(self.env_id)
        known = self.env_id if has_its_own else self.preset_id or self.env_id
        return ("atari", {}) if is_atari(known) else _ENVIRONMENTS.get(known, ("other", {}))

    @property
    def steps(self) -> int | None:
        """Give the user's step budget, if any. It is validated before `traits` is set."""
        return int(float(self.chosen.get("steps") or 0)) or None


def _fitted(traits: EnvTraits, steps: int | None) -> Settings:
    spec, limit = traits.spec, traits.time_limit
    settings: Settings = {
        "replay.capacity": _clamp(_REPLAY_BYTES // spec.frame_bytes, 2_000, 100_000),
        "learner.prefetch_samples": _clamp(_FETCH_BYTES // spec.frame_bytes, 1, 2_048),
        "eval.solved_score": traits.reward_threshold,
        "eval.least_steps": 10_000,
        "eval.share": 1.0,
    }
    if limit:
        settings["eval.max_episode_steps"] = max(limit, 27_000)
    if steps:
        settings["replay.warmup_steps"] = _clamp(steps // 10, 1, 1_000)
    if sum(spec.choices) > _FEW_ACTIONS:  # a window's later actions are seldom still the best
        settings["n_step"] = 1
    if spec.has_images:
        settings |= {
            "network.hidden": [256],
            "replay.samples_per_step": 8,
            "learner.batch_size": 64,
            "learner.learning_rate": 5e-4,
            "learner.prefetch_samples": min(256, settings["learner.prefetch_samples"]),
            "learner.target_period_steps": 1_000,
        }
    return settings


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
