"""How much room a replay needs."""

import bisect
import math

from ..core.config import Config
from ..core.types import EnvSpec
from .buffer import slot_bytes

# An episode has one more frame than it has steps. Spending this much a transition on spare frames
# covers episodes of any length for small observations, and of 70 steps or more for Atari.
_SPARE_FRAME_BYTES = 100
_ID_BYTES = 8


def frame_capacity(config: Config, spec: EnvSpec) -> int:
    spare_share = min(1.0, _SPARE_FRAME_BYTES / spec.frame_bytes)
    rounds_in_play = config.n_step + spec.stack
    if config.actor_count > 1:  # other actors' frames arrive between an actor's own
        rounds_in_play += config.rounds_per_chunk
    in_play = rounds_in_play * config.envs_per_actor * config.actor_count
    return math.ceil(config.replay.capacity * (1 + spare_share)) + in_play


def replay_bytes(config: Config, spec: EnvSpec) -> int:
    if not config.family.uses_replay:
        return 0
    frames = (frame_capacity(config, spec) + 1) * (spec.frame_bytes + _ID_BYTES)
    return frames + (config.replay.capacity + 1) * slot_bytes(spec)


def largest_capacity(config: Config, spec: EnvSpec, available_bytes: int) -> int:
    """Up to the configured one."""
    return bisect.bisect_right(
        range(1, config.replay.capacity + 1),
        available_bytes,
        key=lambda capacity: replay_bytes(config.changed("replay", capacity=capacity), spec),
    )
