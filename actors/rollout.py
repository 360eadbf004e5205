"""A rollout fetches weights, plays with them, and sends what happened."""

import math
from collections.abc import Callable

from ..core.config.settings import Config
from ..core.metrics import Metrics
from ..core.protocols import EnvBatch, ExperienceSink, Policy, WeightSource
from ..core.seeds import Purpose, random_stream
from ..core.types import Chunk, EnvCall, Snapshot, State, Trajectory
from ..envs.pools import make_pool
from ..envs.processes import ProcessBatch
from .adders import Adder
from .collectors import AsyncCollector, Collector, EpisodeCollector, StepCollector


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
        own_pace: bool = False,
        metrics: Metrics | None = None,
        env_calls: list[EnvCall] | None = None,
    ) -> None:
        """With a `max_policy_lag`, it waits rather than play what the queue would find too old.

        With `own_pace`, copies in processes of their own do not wait for each other.
        """
        own_pace = own_pace and max_policy_lag != 0  # a step may then outlast its weights
        self._policy, self._adder, self._sink, self._weights = policy, adder, sink, weights
        self.env_calls = [] if env_calls is None else env_calls
        """Every copy gets these calls in order, before it next plays. The list only grows."""
        self._make_envs, self._batches = make_envs, list[EnvBatch]()
        self._calls_made = self._calls_survived = 0
        self._collector = _collector_for(config, self._new_batch, own_pace)
        self._rng = random_stream(config.seed, Purpose.TRAINING, index)
        self._max_lag = math.inf if max_policy_lag is None else max_policy_lag
        self._lag = 0  # the updates that will come before the next trajectory is learnt from
        self._snapshot: Snapshot | None = None
        self._unsent: Chunk | Trajectory | None = None
        self.metrics = metrics or Metrics()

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
                self._make_new_calls()
                played = self._collector.collect(self._policy, self._adder, self._rng, self.metrics)
                self._unsent, self._lag = played.flush(snapshot.version), self._lag + 1
                self._calls_survived = self._calls_made
        if not self._sink.add(self._unsent):
            return False
        self._unsent = None
        return True

    def set_rank(self, rank: int, actors: int) -> None:
        """Take note of its place among the actors that the run has now."""
        self._policy.set_rank(rank, actors)

    def report(self) -> State:
        """Give the state to restore it from. Episodes in progress are not part of that."""
        return {"rng": self._rng.bit_generator.state, "calls_survived": self._calls_survived}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._calls_survived = state.get("calls_survived", 0)

    def close(self) -> None:
        self._collector.close()

    def _new_batch(self, count: int) -> EnvBatch:
        self._batches.append(batch := self._make_envs(count))
        for call in self.env_calls[: self._calls_made]:
            batch.call(call)
        return batch

    def _make_new_calls(self) -> None:
        for call in self.env_calls[self._calls_made :]:
            for batch in self._batches:
                batch.call(call)
            self._calls_made += 1

    def _load(self, snapshot: Snapshot) -> None:
        updates = snapshot.version - self._snapshot.version if self._snapshot else 0
        self._lag = max(0, self._lag - updates) if updates > 0 else 0
        self._policy.load(snapshot)
        self._snapshot = snapshot


def _collector_for(
    config: Config, make_envs: Callable[[int], EnvBatch], own_pace: bool
) -> Collector:
    count, length = config.actors.envs_per_actor, config.actors.chunk_length
    if not length:
        pool = make_pool(config.env, make_envs)
        return EpisodeCollector(pool, count, config.eval.max_episode_steps)
    envs = make_envs(count)
    if own_pace and isinstance(envs, ProcessBatch):
        return AsyncCollector(envs, length)
    return StepCollector(envs, count, length)
