"""Collectors play a policy in an actor's environments, until an adder has enough to send."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ..core import clock
from ..core.metrics import Metrics
from ..core.protocols import EnvBatch, Policy
from ..core.seeds import Purpose, env_seeds
from ..core.types import Array, Arrays, Chunk, EnvStep, Trajectory, concatenate, select
from ..envs.pools import EnvPool
from ..envs.processes import ProcessBatch
from .adders import Adder, TrajectoryAdder
from .episodes import EpisodePlayer

_MAX_CHUNK_SECONDS = 2.0  # for copies that turn out slower than they were when tried alone


class Played(Protocol):
    """Holds steps that are ready to send, as an adder does."""

    def flush(self, version: int) -> Chunk | Trajectory: ...


class Collector(Protocol):
    """Plays for one chunk or trajectory at each call."""

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> Played: ...

    def close(self) -> None: ...


class StepCollector:
    """Plays a fixed number of steps. Episodes run on from one chunk to the next."""

    def __init__(self, envs: EnvBatch, count: int, length: int) -> None:
        self._envs, self._length = envs, length
        self._observation: Arrays | None = None
        self._returns, self._lengths = np.zeros(count), np.zeros(count, int)

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> Adder:
        if self._observation is None:
            count = len(self._returns)
            self._observation = self._envs.reset(env_seeds(rng, Purpose.TRAINING, count))
            self._state = policy.initial_state(count)
            adder.begin(self._observation)
        for _ in range(self._length):
            actions, extras, self._state = policy.act(self._observation, self._state, rng)
            step = self._envs.step(actions)
            adder.add(actions, extras, step)
            self._observation = step.observation
            self._state = policy.observe(self._state, step.reward)
            self._returns += step.reward
            self._lengths += 1
            if (ended := step.ended).any():
                for row in np.flatnonzero(ended & ~step.skipped):
                    metrics.add_episode(self._returns[row], self._lengths[row], step.info[row])
                self._returns[ended], self._lengths[ended] = 0, 0
                for name, fresh in policy.initial_state(int(ended.sum())).items():
                    self._state[name] = self._state[name].copy()  # the adder may hold it
                    self._state[name][ended] = fresh
        return adder

    def close(self) -> None:
        self._envs.close()


class EpisodeCollector:
    """Plays one whole episode for each environment, and adds them end to end."""

    def __init__(self, pool: EnvPool, count: int, max_steps: int) -> None:
        self._count, self._player = count, EpisodePlayer(pool, max_steps, record=True)

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> Adder:
        seeds = env_seeds(rng, Purpose.TRAINING, self._count)
        for episode in deque(self._player.play(policy, seeds, rng), maxlen=1).pop():
            adder.begin(episode.start)
            for step in episode.steps:
                adder.add(*step)
            metrics.add_episode(episode.reward, episode.length, episode.info)
        return adder

    def close(self) -> None:
        self._player.close()


@dataclass
class _Stream:
    adder: Adder
    observation: Arrays
    state: Arrays
    acted: tuple[Array, Arrays] | None = None
    score: float = 0.0
    length: int = 0
    unsent: int = 0
    sent_at: float = field(default_factory=clock.now)


@dataclass(frozen=True)
class _JoinedStreams:
    """Sends several copies' steps as one trajectory."""

    adders: list[Adder]

    def flush(self, version: int) -> Trajectory:
        parts: list[Any] = [adder.flush(version) for adder in self.adders]
        return Trajectory(parts[0].source, version, concatenate([x.transitions for x in parts]))


class AsyncCollector:
    """Lets each copy step at its own pace, so that a slow step or reset holds up no other.

    The copies that are ready share one pass of the network. Each has an adder of its own. A chunk
    is of one copy. A trajectory is of all, and the quicker copies have more steps in it.
    """

    def __init__(self, envs: ProcessBatch, length: int) -> None:
        self._envs, self._length = envs, length
        self._streams: dict[int, _Stream] = {}

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> Played:
        if not self._streams:
            self._begin(policy, adder, rng)
        joins, due = isinstance(adder, TrajectoryAdder), list[_Stream]()
        while not due:
            due = self._whole_round() if joins else self._one_chunk()
            steps = self._envs.answers(block=not due)
            for place, step in steps.items():
                self._record(self._streams[place], step, policy, metrics)
            if steps:
                self._act(list(steps), policy, rng)
        for stream in due:
            stream.unsent, stream.sent_at = 0, clock.now()
        return _JoinedStreams([stream.adder for stream in due]) if joins else due[0].adder

    def close(self) -> None:
        self._envs.close()

    def _whole_round(self) -> list[_Stream]:
        streams = [stream for stream in self._streams.values() if stream.unsent]
        is_full = sum(stream.unsent for stream in streams) >= self._length * len(self._streams)
        return streams if is_full else []

    def _one_chunk(self) -> list[_Stream]:
        overdue = clock.now() - _MAX_CHUNK_SECONDS
        due = [
            stream
            for stream in self._streams.values()
            if stream.unsent >= self._length or (stream.unsent and stream.sent_at < overdue)
        ]
        return [min(due, key=lambda stream: stream.sent_at)] if due else []

    def _begin(self, policy: Policy, adder: Adder, rng: np.random.Generator) -> None:
        places = list(range(len(self._envs.copies)))
        first = self._envs.reset(env_seeds(rng, Purpose.TRAINING, len(places)))
        for place in places:
            own, observation = adder.for_stream(place), select(first, slice(place, place + 1))
            own.begin(observation)
            self._streams[place] = _Stream(own, observation, policy.initial_state(1))
        self._act(places, policy, rng)

    def _act(self, places: list[int], policy: Policy, rng: np.random.Generator) -> None:
        streams = [self._streams[place] for place in places]
        observation = concatenate([stream.observation for stream in streams])
        policy.set_rows(places)
        actions, extras, state = policy.act(
            observation, concatenate([s.state for s in streams]), rng
        )
        self._envs.send("step", actions, places)
        for index, stream in enumerate(streams):
            row = slice(index, index + 1)
            stream.acted, stream.state = (actions[row], select(extras, row)), select(state, row)

    def _record(self, stream: _Stream, step: EnvStep, policy: Policy, metrics: Metrics) -> None:
        assert stream.acted
        stream.adder.add(*stream.acted, step)
        stream.observation, stream.unsent = step.observation, stream.unsent + 1
        stream.state = policy.observe(stream.state, step.reward)
        stream.score, stream.length = stream.score + float(step.reward[0]), stream.length + 1
        if step.ended[0]:
            if not step.skipped[0]:
                metrics.add_episode(stream.score, stream.length, step.info[0])
            stream.score, stream.length, stream.state = 0.0, 0, policy.initial_state(1)
