"""Estimates the memory that a run needs beside its replay, without building any of it."""

import math
from itertools import pairwise

from ..core.algorithms import TABULAR
from ..core.config import Config, NetworkConfig
from ..core.presets import is_atari
from ..core.shapes import convolution_layers, index_digits
from ..core.tables import StateIndex
from ..core.types import EnvSpec, Field

_FLOAT_BYTES = 4
# The online, target and acting networks, the gradient, Adam's moments, snapshots and a checkpoint.
_WEIGHT_COPIES = 16
_GAME_BYTES = 2**20  # of one Atari emulator


def working_memory(config: Config, spec: EnvSpec) -> dict[str, int]:
    """Give bytes by what they are for, in words that name the settings behind them."""
    observation = spec.frame_bytes * spec.stack
    envs = config.envs_per_actor * config.actor_count
    held_steps = 2 * (config.rounds_per_chunk + config.n_step)
    each_env = held_steps * observation + _GAME_BYTES * is_atari(config.env.id)
    needs = {f"{envs:,} environments (actors.envs, actors.chunk_steps)": envs * each_env}
    if config.family is TABULAR:
        cells = StateIndex(spec, config.table).states * spec.actions
        return needs | {"the table (table.bins)": _WEIGHT_COPIES * _FLOAT_BYTES * cells}

    weights, activations = _network_size(config.network, spec)
    rows = envs * config.rounds_per_chunk
    if config.family.uses_replay:
        rows = config.learner.batch_size * config.batches_per_fetch
    each_row = 4 * observation + 2 * _FLOAT_BYTES * activations
    return needs | {
        f"a network of {weights:,} weights (network.hidden)": _WEIGHT_COPIES
        * _FLOAT_BYTES
        * weights,
        f"learning from {rows:,} steps at once (learner.batch_size)": rows * each_row,
    }


def _network_size(config: NetworkConfig, spec: EnvSpec) -> tuple[int, int]:
    """Count weights, and the activations of one row. A user's own encoder is left out."""
    fields = () if config.encoder else spec.seen.values()
    encoders = [_encoder_size(field, config) for field in fields]
    weights, activations, width = (sum(each[i] for each in encoders) for i in range(3))
    widths = (width, *config.hidden, spec.actions)
    return weights + sum(a * b for a, b in pairwise(widths)), activations + sum(widths)


def _encoder_size(field: Field, config: NetworkConfig) -> tuple[int, int, int]:
    """Count its weights, its activations and its outputs."""
    if field.categories:
        return 0, 0, sum(size for _, _, size in index_digits(field.categories, config.scaling))
    if not field.is_picture:
        return 0, 0, math.prod(field.shape)
    layers = convolution_layers(config.convolutions, field)
    weights = sum(layer.inputs * layer.outputs * layer.kernel**2 for layer in layers)
    outputs = [layer.outputs * math.prod(layer.sides) for layer in layers]
    return weights, math.prod(field.shape) * (field.stack or 1) + sum(outputs), outputs[-1]
