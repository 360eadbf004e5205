"""Numbers the states of an environment, for a table of action values."""

import math

import numpy as np

from .config import TableConfig
from .errors import RefusedError
from .types import Array, Arrays, EnvSpec

MOST_STATES = 1_000_000


class StateIndex:
    """Discrete observations count as they are. Continuous ones are cut into the stated bins."""

    def __init__(self, spec: EnvSpec, config: TableConfig) -> None:
        if spec.has_pictures:
            raise RefusedError(
                "q-learning keeps a row for each state, and pictures have too many states ever "
                "to see one twice; use dqn or apex"
            )
        if len(spec.seen) > 1 or len(next(iter(spec.seen.values())).shape) > 1:
            raise RefusedError("q-learning needs env.flatten=true for these observations")
        ((self._name, field),) = spec.seen.items()
        self.edges: list[Array] | None = None
        if field.categories:
            self.sizes = field.categories
        elif len(config.bins) == field.shape[0]:
            self.sizes = tuple(count for _, _, count in config.bins)
        else:
            raise RefusedError(
                f"q-learning needs table.bins, a [low, high, count] for each of the observation's "
                f"{field.shape[0]} numbers; there are {len(config.bins)}"
            )
        self.states = math.prod(self.sizes)
        if self.states > MOST_STATES:
            raise RefusedError(
                f"q-learning would need {self.states:,} rows, and its limit is {MOST_STATES:,}"
            )
        if not field.categories:
            self.edges = [np.linspace(low, high, n + 1)[1:-1] for low, high, n in config.bins]

    def rows(self, observation: Arrays) -> Array:
        columns = list(observation[self._name].T)
        if self.edges is not None:  # the outer bins take all that lies beyond them
            columns = [np.digitize(x, edges) for x, edges in zip(columns, self.edges, strict=True)]
        return np.asarray(np.ravel_multi_index(tuple(columns), self.sizes))
