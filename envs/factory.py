"""The right batch for an environment id."""

from contextlib import closing

import gymnasium

from ..core.config import EnvConfig
from ..core.errors import RefusedError
from ..core.loading import suggest
from ..core.presets import PRESETS, is_atari
from ..core.protocols import EnvBatch
from ..core.types import EnvSpec
from .atari import AtariBatch
from .filmed import FilmedAtari, FilmedGym
from .gym_batch import GymBatch


def make_envs(config: EnvConfig, count: int, threads: int = 1) -> EnvBatch:
    return AtariBatch(config, count, threads) if is_atari(config.id) else GymBatch(config, count)


def make_filmed_env(config: EnvConfig) -> FilmedAtari | FilmedGym | None:
    if is_atari(config.id):
        return FilmedAtari(config)
    with closing(GymBatch(config, 1)) as plain:
        can_render = plain.can_render
    return FilmedGym(config) if can_render else None


def probe(config: EnvConfig) -> EnvSpec:
    """Make the environment once, so that a wrong id or argument is refused before a run starts."""
    try:
        with closing(make_envs(config, 1)) as envs:
            return envs.spec
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        unknown = isinstance(error, gymnasium.error.UnregisteredEnv)
        hint = suggest(config.id, PRESETS) if unknown and "-v" not in config.id else ""
        reason = f"it is no preset or Gymnasium id{hint}" if hint else str(error)
        raise RefusedError(f"cannot make the environment {config.id!r}: {reason}") from error
