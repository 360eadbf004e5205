"""Adders turn an actor's steps into what the replay or the queue stores."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.config.settings import Config, OffPolicyConfig
from ..core.errors import RefusedError
from ..core.specs import EnvSpec
from ..core.types import (
    BLANK,
    Array,
    Arrays,
    Chunk,
    EnvStep,
    Trajectory,
    Transitions,
    concatenate,
    select,
    stack,
)

_OWN_COLUMNS = {*Transitions.__annotations__, "ends", "unsent", "time", "following"}

Prioritizer = Callable[[Arrays, Arrays], Array]
"""Gives first priorities, from the columns of transitions and their next observations."""


class Windows(NamedTuple):
    """Describes the n-step window that starts at each step. All are [time, envs]."""

    reward: Array
    discount: Array
    last: Array
    """The time of the window's last step."""
    complete: Array
    """False where the window needs steps that have not been played yet."""


def n_step_windows(rewards: Array, discounts: Array, ends: Array, n: int) -> Windows:
    """Sum up to `n` rewards from each step on, stopping at `ends` (Sutton and Barto 2018, 7.1).

    All inputs are [time, envs]. A time limit is an end that keeps its discount. A real ending has
    discount 0.
    """
    length = len(rewards)
    reward = np.zeros(rewards.shape)
    discount = np.ones(rewards.shape)
    steps = np.zeros(rewards.shape, int)
    running = np.ones(rewards.shape, bool)
    for ahead in range(min(n, length)):
        starts = slice(length - ahead)
        reward[starts] += running[starts] * discount[starts] * rewards[ahead:]
        discount[starts] *= np.where(running[starts], discounts[ahead:], 1)
        steps[starts] += running[starts]
        running[starts] &= ~ends[ahead:]
    last = np.arange(length)[:, None] + steps - 1
    return Windows(reward, discount, last, complete=~running | (steps == n))


class Adder(ABC):
    """Gathers the steps of one actor's environments, and makes n-step transitions of them."""

    def __init__(self, source: int, config: Config, n_step: int = 1) -> None:
        """`source` is the actor's number."""
        self._source, self._config, self._n_step = source, config, n_step
        self._steps: list[Arrays] = []
        self._reached: list[Arrays] = []
        self._stream = 0

    def for_stream(self, stream: int) -> Self:
        """Give an adder of its own for one environment. Nothing may have been added to this one."""
        twin = copy.copy(self)
        vars(twin).update({name: [] for name, x in vars(self).items() if isinstance(x, list)})
        twin._stream = stream
        return twin

    @abstractmethod
    def begin(self, observation: Arrays) -> None:
        """Start new episodes from here."""

    @abstractmethod
    def add(self, action: Array, extras: Arrays, step: EnvStep) -> None: ...

    @abstractmethod
    def flush(self, version: int) -> Chunk | Trajectory:
        """Give what is ready to send. `version` is that of the weights that played it."""

    def _record(self, step: EnvStep, extras: Arrays, **columns: Array) -> None:
        if taken := _OWN_COLUMNS.intersection(extras):
            raise RefusedError(f"a policy's extra cannot be called {min(taken)!r}")
        actors = self._config.actors
        terminal = step.terminated | (step.life_lost & actors.cut_at_life_loss)
        columns["reward"] = step.reward.clip(-1, 1) if actors.clip_rewards else step.reward
        # A window that ends in a skipped step bootstraps as if it had ended one step sooner.
        columns["discount"] = np.where(terminal, 0.0, np.where(step.skipped, 1, self._config.gamma))
        flags = {"ends": terminal | step.truncated, "unsent": ~step.skipped}
        self._steps.append(columns | extras | flags)
        self._reached.append(step.reached)

    def _windows(self) -> tuple[Arrays, Windows]:
        """Give the recorded columns, with each step's reward and discount over its window."""
        steps = stack(self._steps)
        ends = steps.pop("ends")
        windows = n_step_windows(steps["reward"], steps["discount"], ends, self._n_step)
        return steps | {"reward": windows.reward, "discount": windows.discount}, windows


class NStepAdder(Adder):
    """Makes chunks for the replay, which send each frame once.

    A step stays here until its window is complete, so sending a chunk never cuts a window.
    """

    def __init__(
        self,
        source: int,
        config: OffPolicyConfig,
        spec: EnvSpec,
        prioritize: Prioritizer | None,
        n_step: Callable[[], int] | None = None,
    ) -> None:
        """Without `prioritize`, all first priorities are equal. `n_step` gives each chunk's n."""
        super().__init__(source, config, config.n_step)
        self._spec, self._prioritize, self._n_step_now = spec, prioritize, n_step
        self._stacks: Array = np.empty((0, spec.stack), np.int64)  # each environment's view now
        self._unsent_frames: list[Arrays] = []
        self._frames_numbered = 0
        self._frames_sent = 0

    def begin(self, observation: Arrays) -> None:
        self._stacks = self._first_stacks(observation)

    def add(self, action: Array, extras: Arrays, step: EnvStep) -> None:
        seen = self._stacks
        reached = np.column_stack([seen[:, 1:], self._number(step.reached)])
        frames = {"observation": seen, "next_observation": reached}
        self._record(step, extras, action=action, **frames)
        self._stacks = reached.copy()
        if (ended := step.ended).any():
            self._stacks[ended] = self._first_stacks(select(step.observation, ended))

    def flush(self, version: int) -> Chunk:
        if self._n_step_now:
            self._n_step = self._n_step_now()
        steps, windows = self._windows()
        first = np.nonzero(windows.complete & steps.pop("unsent"))
        last = (windows.last[first], first[1])
        columns = select(steps, first) | {"next_observation": steps["next_observation"][last]}
        priority = np.ones(len(first[0]))
        if self._prioritize:
            priority = self._prioritize(columns, select(stack(self._reached), last))

        for played, complete in zip(self._steps, windows.complete, strict=True):
            played["unsent"] = played["unsent"] & ~complete
        finished = int(windows.complete.all(1).sum())
        del self._steps[:finished], self._reached[:finished]
        in_use = np.concatenate([self._stacks, *(step["observation"] for step in self._steps)])
        return self._chunk(version, columns, priority, in_use)

    def _chunk(self, version: int, columns: Arrays, priority: Array, in_use: Array) -> Chunk:
        """Add the unsent frames. `in_use` has the numbers of those that later chunks may need."""
        frames, first_frame = concatenate(self._unsent_frames), self._frames_sent
        self._unsent_frames, self._frames_sent = [], self._frames_numbered
        numbers = first_frame, int(in_use[in_use != BLANK].min()), self._stream
        return Chunk(self._source, version, columns, priority, frames, *numbers)

    def _first_stacks(self, observation: Arrays) -> Array:
        numbers = self._number(observation)
        return np.column_stack([np.full((len(numbers), self._spec.stack - 1), BLANK), numbers])

    def _number(self, observation: Arrays) -> Array:
        """Queue each row's newest frame for sending, and give its number."""
        frames = {
            name: observation[name][:, -1] if field.stack else observation[name]
            for name, field in self._spec.fields.items()
        }
        self._unsent_frames.append(frames)
        first = self._frames_numbered
        self._frames_numbered += len(next(iter(frames.values())))
        return np.arange(first, self._frames_numbered)


class TrajectoryAdder(Adder):
    """Makes trajectories for the queue, with the extras `time` and `following`.

    `time` counts an episode's steps. `following` is how many rows later it goes on, or else 0.

    It holds nothing over, since a trajectory is of one version of the weights. So the last windows
    are shorter, and bootstrap from where play stopped.
    """

    def __init__(self, source: int, config: Config, n_step: int = 1) -> None:
        super().__init__(source, config, n_step)
        self._seen: list[Arrays] = []

    def begin(self, observation: Arrays) -> None:
        self._observation = observation
        self._time: Array = np.zeros(len(next(iter(observation.values()))), np.int64)

    def add(self, action: Array, extras: Arrays, step: EnvStep) -> None:
        self._record(step, extras, action=action, time=self._time)
        self._seen.append(self._observation)
        self._observation, self._time = step.observation, np.where(step.ended, 0, self._time + 1)

    def flush(self, version: int) -> Trajectory:
        steps, windows = self._windows()
        first = np.nonzero(is_real := steps.pop("unsent"))
        rows = is_real.cumsum().reshape(is_real.shape)
        steps["following"] = np.zeros_like(rows)
        goes_on = is_real[1:] & (steps["time"][1:] == steps["time"][:-1] + 1)
        steps["following"][:-1] = goes_on * (rows[1:] - rows[:-1])
        columns: dict[str, Any] = select(steps, first)
        columns |= {name: columns[name].astype(np.float32) for name in ("reward", "discount")}
        columns["observation"] = select(stack(self._seen), first)
        columns["next_observation"] = select(stack(self._reached), (windows.last[first], first[1]))
        columns["importance"] = np.ones(len(first[0]), np.float32)
        self._steps, self._seen, self._reached = [], [], []
        return Trajectory(self._source, version, Transitions.from_columns(columns))
