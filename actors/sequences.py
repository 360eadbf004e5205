"""Cuts an actor's episodes into the sequences that a recurrent agent replays."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..core.config.settings import OffPolicyConfig
from ..core.specs import EnvSpec
from ..core.types import Array, Arrays, Chunk, EnvStep, concatenate, select, stack
from .adders import NStepAdder


class SequenceAdder(NStepAdder):
    """Makes a row of each sequence, padded to `length`. Frames are sent once, as they are played.

    A later sequence of an episode starts with the last `burn_in` steps of the one before. The
    policy's extra `state` is kept for a sequence's first step, and its other extras for every step.
    """

    def __init__(
        self,
        source: int,
        config: OffPolicyConfig,
        spec: EnvSpec,
        length: int,
        burn_in: int,
        prioritize: Callable[[Arrays], Array],
    ) -> None:
        """`prioritize` gives first priorities from the columns of sequences."""
        super().__init__(source, config, spec, None)
        self._length, self._burn_in, self._priorities = length, burn_in, prioritize
        self._held: Arrays | None = None  # the steps that a sequence may yet need: [time, envs]

    def begin(self, observation: Arrays) -> None:
        super().begin(observation)
        self._starts = [0] * len(self._stacks)  # of each environment's open sequence, in `_held`
        self._burn_ins = [0] * len(self._stacks)

    def add(self, action: Array, extras: Arrays, step: EnvStep) -> None:
        super().add(action, extras, step)
        self._steps[-1]["ends"] = step.ended  # a lost life ends the return, and not the memory

    def flush(self, version: int) -> Chunk:
        new, self._steps, self._reached = stack(self._steps), [], []
        held = concatenate([self._held, new]) if self._held else new
        closed = [*self._closed(held, len(held["ends"]) - len(new["ends"]))]
        env, start, length, burn_in = np.array(closed, np.int64).reshape(-1, 4).T
        # Padding repeats a sequence's last step.
        times = start[:, None] + np.minimum(np.arange(self._length), length[:, None] - 1)
        state = held["state"][start, env]
        columns = {k: x[times, env[:, None]] for k, x in held.items() if k != "state"}
        columns |= {"state": state, "length": length, "burn_in": burn_in}
        del columns["ends"], columns["unsent"]

        first = min(self._starts)
        self._held = select(held, slice(first, None))
        self._starts = [start - first for start in self._starts]
        in_use = [self._stacks, *self._held["observation"]]
        chunk = self._chunk(version, columns, self._priorities(columns), np.concatenate(in_use))
        return replace(chunk, steps=int(new["unsent"].sum()))

    def _closed(self, held: Arrays, first_new: int) -> Iterator[tuple[int, int, int, int]]:
        """Give the environment, the start, the length and the burn-in of each finished sequence."""
        flags = (held[name][first_new:].tolist() for name in ("ends", "unsent"))
        for time, (endings, real_steps) in enumerate(zip(*flags, strict=True), first_new):
            for env, (ends, is_real) in enumerate(zip(endings, real_steps, strict=True)):
                length = time + is_real - self._starts[env]
                if ends or length == self._length:
                    if length > self._burn_ins[env]:
                        yield env, self._starts[env], length, self._burn_ins[env]
                    self._burn_ins[env] = 0 if ends else self._burn_in
                    self._starts[env] = time + 1 - self._burn_ins[env]
