"""The right batch for an environment id."""

from contextlib import closing

from ..core.config import EnvConfig
from ..core.presets import is_atari
from ..core.protocols import EnvBatch
from .atari import AtariBatch
from .filmed import FilmedAtari, FilmedGym
from .gym_batch import GymBatch
from .making import takes_render_mode


def make_envs(config: EnvConfig, count: int, threads: int = 1) -> EnvBatch:
    return AtariBatch(config, count, threads) if is_atari(config.id) else GymBatch(config, count)


def make_filmed_env(config: EnvConfig) -> FilmedAtari | FilmedGym | None:
    if is_atari(config.id):
        return FilmedAtari(config)
    with closing(GymBatch(config, 1)) as plain:
        (env,) = plain.envs
    if env.render_mode == "rgb_array":
        return FilmedGym(config)
    if "rgb_array" in env.metadata.get("render_modes", ()) and takes_render_mode(config):
        kwargs = config.kwargs | {"render_mode": "rgb_array"}
        return FilmedGym(config.model_copy(update={"kwargs": kwargs}))
    return None
