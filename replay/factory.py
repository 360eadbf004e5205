"""Where an algorithm's experience goes."""

from ..core.budget import Budget
from ..core.config import Config
from ..core.types import EnvSpec
from .queue import RoundQueue
from .service import Replay
from .store import Store


def make_store(config: Config, spec: EnvSpec, budget: Budget) -> Store:
    if config.family.uses_replay:
        return Replay(config, spec, budget)
    return RoundQueue(config.actor_count, budget)
