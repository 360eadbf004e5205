"""Turns an actor's steps into chunks of n-step transitions that send each frame once."""

from collections.abc import Callable

import numpy as np

from ..core.returns import n_step_windows
from ..core.types import BLANK, Array, Arrays, Chunk, EnvSpec, EnvStep, concatenate, select, stack
from .shaping import Shaping


class NStepPacker:
    """A step stays here until its window is complete, so sending a chunk never cuts a window."""

    def __init__(
        self,
        spec: EnvSpec,
        source: int,
        shaping: Shaping,
        bootstrap: Callable[[Arrays], Array] | None,
    ) -> None:
        """`bootstrap` values observations, for first priorities. Without it, all are equal."""
        self._spec, self._source, self._shaping, self._bootstrap = spec, source, shaping, bootstrap
        self._stacks: Array = np.empty((0, spec.stack), np.int64)  # each environment's view now
        self._rounds: list[Arrays] = []
        self._reached: list[Arrays] = []
        self._unsent_frames: list[Arrays] = []
        self._frames_numbered = 0
        self._frames_sent = 0

    def begin(self, observation: Arrays) -> None:
        self._stacks = self._first_stacks(observation)

    def add(self, action: Array, value: Array, step: EnvStep) -> None:
        next_stacks = np.column_stack([self._stacks[:, 1:], self._number(step.reached)])
        self._reached.append(step.reached)
        self._rounds.append(
            {
                "observation": self._stacks,
                "next_observation": next_stacks,
                "action": action,
                "value": value,
                **self._shaping.columns(step),
                "sent": np.zeros(len(action), bool),
            }
        )
        self._stacks = next_stacks.copy()
        if (ended := step.ended).any():
            self._stacks[ended] = self._first_stacks(select(step.observation, ended))

    def pack(self, version: int) -> Chunk:
        """Every transition completed since the last chunk, with its TD error as its priority."""
        steps = stack(self._rounds)
        windows = n_step_windows(
            steps["reward"], steps["discount"], steps["ends"], self._shaping.n_step
        )
        first = np.nonzero(windows.complete & ~steps["sent"])
        last = (windows.last[first], first[1])
        reward, discount = windows.reward[first], windows.discount[first]
        priority = np.ones(len(reward))
        if self._bootstrap:
            target = reward + discount * self._bootstrap(select(stack(self._reached), last))
            priority = np.abs(target - steps["value"][first])

        for played, complete in zip(self._rounds, windows.complete, strict=True):
            played["sent"] = complete
        finished = int(windows.complete.all(1).sum())
        del self._rounds[:finished], self._reached[:finished]
        in_use = np.concatenate([self._stacks, *(r["observation"] for r in self._rounds)])

        chunk = Chunk(
            source=self._source,
            frames=concatenate(self._unsent_frames),
            first_frame=self._frames_sent,
            keep_from=int(in_use[in_use != BLANK].min()),
            observation=steps["observation"][first],
            next_observation=steps["next_observation"][last],
            action=steps["action"][first],
            reward=reward,
            discount=discount,
            priority=priority,
            version=version,
        )
        self._unsent_frames, self._frames_sent = [], self._frames_numbered
        return chunk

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
