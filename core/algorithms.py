"""The algorithms by name: how each gets its experience, and which settings it ignores."""

from dataclasses import dataclass
from typing import Literal

Name = Literal[
    "apex",
    "dqn",
    "dueling-dqn",
    "q-learning",
    "reinforce",
    "actor-critic",
    "rllib-dqn",
    "rllib-ppo",
]


@dataclass(frozen=True)
class Family:
    experience: Literal["replay", "steps", "episodes", "rllib"]
    """`steps` and `episodes` are played by the current weights, and learnt from once."""
    unused: tuple[str, ...]
    """Settings, and whole sections with their dot."""

    @property
    def uses_replay(self) -> bool:
        return self.experience == "replay"

    def reads(self, setting: str) -> bool:
        return not setting.startswith(self.unused)


_REPLAY_ONLY = (
    "replay.",
    "network.dueling",
    "learner.batch_size",
    "learner.double",
    "learner.munchausen",
    "learner.target_period_steps",
    "learner.broadcast_period_steps",
    "learner.prefetch_samples",
)
_NETWORKS_ONLY = ("network.", "learner.adam_epsilon", "learner.max_gradient_norm")
_NOT_FOR_POLICIES = (*_REPLAY_ONLY, "exploration.", "table.")
_SCHEDULE = ("learner.learning_rate", "learner.ramp_updates", "learner.final_learning_rate_share")
_COLLECTION = ("n_step", "actors.chunk_steps")

DEEP_Q = Family("replay", ("policy.", "table."))
TABULAR = Family("steps", (*_REPLAY_ONLY, *_NETWORKS_ONLY, "policy."))
REINFORCE = Family("episodes", (*_NOT_FOR_POLICIES, *_COLLECTION, "policy.critic_rate_factor"))
ACTOR_CRITIC = Family("steps", _NOT_FOR_POLICIES)
RLLIB = Family(
    "rllib",
    (*_NOT_FOR_POLICIES, *_NETWORKS_ONLY, *_SCHEDULE, *_COLLECTION, "policy.", "actors.envs"),
)

FAMILIES: dict[str, Family] = {
    "apex": DEEP_Q,
    "dqn": DEEP_Q,
    "dueling-dqn": DEEP_Q,
    "q-learning": TABULAR,
    "reinforce": REINFORCE,
    "actor-critic": ACTOR_CRITIC,
    "rllib-dqn": RLLIB,
    "rllib-ppo": RLLIB,
}
