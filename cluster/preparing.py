"""Tries a request's environment, and settles the defaults that depend on it."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from ..core.algorithms import RLLIB, TABULAR
from ..core.config import Config
from ..core.errors import RefusedError
from ..core.fitting import Traits
from ..core.loading import Request, make_request
from ..core.presets import FULL_SIZE, is_atari
from ..core.references import with_files_moved
from ..core.shapes import check_convolutions
from ..core.tables import StateIndex
from ..core.types import EnvSpec
from ..envs.atari import canonical_id
from ..envs.making import env_code
from ..envs.probing import refusing, try_out
from .service.places import current_job

_RLLIB_NEEDS = ("tree", "ormsgpack")  # RLlib itself ships with Ray, and fails without these


def prepared(request: Request) -> tuple[Request, EnvSpec]:
    """For a new run."""
    given = request.given
    if not current_job():  # a job's folder has another path on each node, and at each resume
        given = with_files_moved(given, Path.resolve)
    if "env.id" in given:
        given = given | {"env.id": canonical_id(str(given["env.id"]))}
    request = make_request(request.name, request.preset_id, given)
    traits = _checked_traits(request.config)
    request = make_request(request.name, request.preset_id, given, traits)
    return replace(request, env_code=env_code(request.config.env)), traits.spec


def checked_spec(config: Config) -> EnvSpec:
    return _checked_traits(config).spec


def _checked_traits(config: Config) -> Traits:
    """Refuses an environment that cannot be made, or that the algorithm cannot learn."""
    if config.env.screen_size != FULL_SIZE and not is_atari(config.env.id):
        raise RefusedError("env.screen_size is for Atari; use the wrapper ResizeObservation")
    if config.family is RLLIB and not all(map(importlib.util.find_spec, _RLLIB_NEEDS)):
        raise RefusedError(
            f"{config.algo} needs RLlib, which is the extra `rllib`. "
            f'In a clone: pip install ".[rllib]"'
        )
    traits = try_out(config.env)
    if config.network.convolutions and not config.network.encoder:
        check_convolutions(config.network.convolutions, traits.spec)
    if config.family is TABULAR:
        StateIndex(traits.spec, config.table)
    elif reference := config.network.encoder:
        from ..core.own_encoder import OwnEncoder  # torch, which a driver otherwise does without

        with refusing(f"the encoder {reference!r}"):
            OwnEncoder(reference, traits.spec.seen)
    return traits
