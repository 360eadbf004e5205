"""A rollout fetches weights, plays with them, and sends what happened."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.config.settings import Config
from ..core.metrics import Metrics
from ..core.protocols import EnvBatch, ExperienceSink, Policy, WeightSource
from ..core.seeds import Purpose, env_seeds, random_stream
from ..core.types import Arrays, Chunk, Snapshot, State, Trajectory
from .adders import Adder
from .episodes import EpisodePlayer


class StepCollector:
    """Plays a fixed number of steps. Episodes run on from one chunk to the next."""

    def __init__(self, envs: EnvBatch, count: int, length: int) -> None:
        self._envs, self._length = envs, length
        self._observation: Arrays | None = None
        self._returns, self._lengths = np.zeros(count), np.zeros(count, int)

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> None:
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
            self._returns += step.reward
            self._lengths += 1
            if (ended := step.ended).any():
                metrics.add_episodes(self._returns[ended], self._lengths[ended])
                self._returns[ended], self._lengths[ended] = 0, 0
                for name, fresh in policy.initial_state(int(ended.sum())).items():
                    self._state[name] = self._state[name].copy()  # the adder may hold it
                    self._state[name][ended] = fresh

    def close(self) -> None:
        self._envs.close()


class EpisodeCollector:
    """Plays one whole episode for each environment, and adds them end to end."""

    def __init__(self, make_env: Callable[[], EnvBatch], count: int, max_steps: int) -> None:
        self._count, self._player = count, EpisodePlayer(make_env, max_steps, record=True)

    def collect(
        self, policy: Policy, adder: Adder, rng: np.random.Generator, metrics: Metrics
    ) -> None:
        seeds = env_seeds(rng, Purpose.TRAINING, self._count)
        for episode in deque(self._player.play(policy, seeds, rng), maxlen=1).pop():
            adder.begin(episode.start)
            for step in episode.steps:
                adder.add(*step)
            metrics.add_episodes([episode.reward], [episode.length])

    def close(self) -> None:
        self._player.close()


class Rollout:
    """Does the work of one rollout actor, a chunk or a trajectory at each step."""

    def __init__(
        self,
        config: Config,
        index: int,
        make_envs: Callable[[int], EnvBatch],
        policy: Policy,
        adder: Adder,
        sink: ExperienceSink,
        weights: WeightSource,
        max_policy_lag: int | None = None,
    ) -> None:
        """With a `max_policy_lag`, it waits rather than play what the queue would find too old."""
        self._policy, self._adder, self._sink, self._weights = policy, adder, sink, weights
        count, length = config.actors.envs_per_actor, config.actors.chunk_length
        self._collector = (
            StepCollector(make_envs(count), count, length)
            if length
            else EpisodeCollector(partial(make_envs, 1), count, config.eval.max_episode_steps)
        )
        self._rng = random_stream(config.seed, Purpose.TRAINING, index)
        self._max_lag = math.inf if max_policy_lag is None else max_policy_lag
        self._lag = 0  # the updates that will come before the next trajectory is learnt from
        self._snapshot: Snapshot | None = None
        self._unsent: Chunk | Trajectory | None = None
        self.metrics = Metrics()

    def step(self) -> bool:
        """Play, unless something is waiting to be sent, and send it. False means it had to wait."""
        if self._unsent is None:
            snapshot = self._weights.newest(wait=self._lag > self._max_lag)
            with self.metrics.busy("actors"):
                if snapshot is not self._snapshot:  # a restarted learner may reuse a version
                    self._load(snapshot)
                if self._lag > self._max_lag:
                    return False
                self._policy.set_progress(self._sink.progress, self.metrics)
                self._collector.collect(self._policy, self._adder, self._rng, self.metrics)
                self._unsent, self._lag = self._adder.flush(snapshot.version), self._lag + 1
        if not self._sink.add(self._unsent):
            return False
        self._unsent = None
        return True

    def report(self) -> State:
        """Give the state to restore it from. Episodes in progress are not part of that."""
        return {"rng": self._rng.bit_generator.state}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]

    def close(self) -> None:
        self._collector.close()

    def _load(self, snapshot: Snapshot) -> None:
        updates = snapshot.version - self._snapshot.version if self._snapshot else 0
        self._lag = max(0, self._lag - updates) if updates > 0 else 0
        self._policy.load(snapshot)
        self._snapshot = snapshot
