"""Calls a user's functions after each evaluation, in the driver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..analysis.policy import TrainedPolicy
from ..core.config.loading import as_json, as_plain
from ..core.config.settings import Config
from ..core.episode_info import Info
from ..core.errors import RefusedError
from ..core.scores import Score
from ..core.seeds import keeping_globals
from ..core.types import EnvCall, Snapshot
from ..core.user_code import load
from ..envs.probe import refusing


@dataclass
class Evaluation:
    """Tells a callback how a policy scored, and lets it steer the run."""

    steps: int
    """The policy had been trained for this many steps."""
    progress: float
    """This share of the run's budget is spent, from 0 to 1."""
    score: float
    """Holds the mean return."""
    metrics: Info
    is_best: bool
    path: Path
    """Names the run's folder."""
    config: Config = field(repr=False)
    _snapshot: Snapshot = field(repr=False)
    _owner: "Callbacks" = field(repr=False)

    @cached_property
    def policy(self) -> TrainedPolicy:
        """Give the policy that was scored, as `rollick.load` would."""
        with keeping_globals():
            return self._owner.first_policy.with_weights(self._snapshot)

    def stop(self) -> None:
        """End the run, which then saves and scores its best policy as usual."""
        self._owner.wants_to_stop = True

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a method of every training environment, and of each that is made later."""
        try:
            plain = as_json({"args": as_plain(args), "kwargs": as_plain(kwargs)})
        except RefusedError:
            raise RefusedError(
                f"the call of {method!r} is saved with the run, so its arguments must be numbers, "
                f"text, lists or dicts"
            ) from None
        self._owner.env_calls.append(EnvCall(method, **plain))


Callback = Callable[[Evaluation], object]


def load_callbacks(things: Sequence[str | Callable[..., object]]) -> list[Callback]:
    """Import those that are references, and make an instance of each class."""
    callbacks = []
    for thing in things:
        with refusing(f"the callback {thing!r}"):
            found = load(thing) if isinstance(thing, str) else thing
            callbacks.append(found() if isinstance(found, type) else found)
        if not callable(callbacks[-1]):
            raise RefusedError(f"the callback {thing!r} cannot be called")
    return callbacks


class Callbacks:
    """Holds a run's callbacks, and what they have asked for."""

    def __init__(
        self, functions: Sequence[Callback], config: Config, path: Path, env_calls: list[EnvCall]
    ) -> None:
        """The rollouts follow `env_calls`, so a call is made by adding it there."""
        self._functions, self._config, self._path = functions, config, path
        self.env_calls, self.wants_to_stop = env_calls, False

    @cached_property
    def first_policy(self) -> TrainedPolicy:
        """It is made only once, since that makes a copy of the environment."""
        return TrainedPolicy(self._config)

    def notify(
        self, snapshot: Snapshot, score: Score, steps: int, progress: float, is_best: bool
    ) -> None:
        results = score.mean, dict(score.metrics), is_best
        evaluation = Evaluation(steps, progress, *results, self._path, self._config, snapshot, self)
        for function in self._functions:
            function(evaluation)
