"""Chooses and makes the batch class that suits an environment id."""

from ..core.config.defaults import is_atari
from ..core.config.settings import EnvConfig
from ..core.protocols import EnvBatch
from .atari import AtariBatch, RenderedAtari
from .construction import takes_render_mode
from .gym_batch import GymBatch
from .probe import closed_batch
from .processes import CopyRecovery, ProcessBatch
from .render_process import RenderProcess
from .vector_batch import VectorBatch

RenderedEnv = RenderedAtari | RenderProcess


def make_envs(
    config: EnvConfig, count: int, threads: int = 1, recovery: CopyRecovery | None = None
) -> EnvBatch:
    if is_atari(config.id):
        return AtariBatch(config, count, threads)
    if config.processes:
        return ProcessBatch(config, count, recovery)
    return (VectorBatch if config.vectorized else GymBatch)(config, count)


def rendering_config(config: EnvConfig) -> EnvConfig | None:
    """Give the config under which an environment renders as `rgb_array`, or None if it cannot."""
    if is_atari(config.id):
        return config
    (env,) = closed_batch(config).envs
    if env.render_mode == "rgb_array":
        return config
    if "rgb_array" in env.metadata.get("render_modes", ()) and takes_render_mode(config):
        return config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})
    return None


def make_rendered_env(config: EnvConfig, frame_seconds: float) -> RenderedEnv:
    """Make an environment from a `rendering_config`. `frame_seconds` limits each `render`."""
    return RenderedAtari(config) if is_atari(config.id) else RenderProcess(config, frame_seconds)
