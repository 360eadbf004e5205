"""A rollout actor: plays a batch of environments and sends what happened."""

import numpy as np

from ..core.config import Config
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, ExperienceSink, Policy, WeightSource
from ..core.seeds import Purpose, env_seeds, random_stream
from ..core.types import Chunk, EnvStep, State
from .exploration import Exploration
from .packing import NStepPacker


class Rollout:
    def __init__(
        self,
        config: Config,
        index: int,
        envs: EnvBatch,
        policy: Policy,
        sink: ExperienceSink,
        weights: WeightSource,
    ) -> None:
        count = config.envs_per_actor
        self._envs, self._policy, self._sink, self._weights = envs, policy, sink, weights
        self._rounds_per_chunk = config.rounds_per_chunk
        self._exploration = Exploration(config.exploration, index, config.actor_count, count)
        self._rng = random_stream(config.seed, Purpose.TRAINING, index)
        self._packer = NStepPacker(
            envs.spec,
            index,
            config.n_step,
            config.gamma,
            config.actors.clip_rewards,
            config.actors.cut_at_life_loss,
        )
        self._observation = envs.reset(env_seeds(self._rng, Purpose.TRAINING, count))
        self._packer.begin(self._observation)
        self._returns, self._lengths = np.zeros(count), np.zeros(count, int)
        self._version = -1
        self._unsent: Chunk | None = None
        self.tally = Tally()

    def step(self) -> bool:
        """Play a chunk unless one is waiting, and offer it. False if it has to wait."""
        if self._unsent is None:
            with self.tally.busy("actors"):
                self._unsent = self._play_chunk()
        if not self._sink.offer(self._unsent):
            return False
        self._unsent = None
        return True

    def state(self) -> State:
        """Episodes in progress are not part of it."""
        return {"rng": self._rng.bit_generator.state}

    def restore(self, state: State) -> None:
        """Before the first step."""
        self._rng.bit_generator.state = state["rng"]
        seeds = env_seeds(self._rng, Purpose.TRAINING, len(self._returns))
        self._observation = self._envs.reset(seeds)
        self._packer.begin(self._observation)

    def close(self) -> None:
        self._envs.close()

    def _play_chunk(self) -> Chunk:
        snapshot = self._weights.newest()
        if snapshot.version != self._version:
            self._policy.load(snapshot)
            self._version = snapshot.version
        epsilons = self._exploration.epsilons(self._sink.progress)
        self.tally.add("actors/epsilon", epsilons.sum(), len(epsilons))
        for _ in range(self._rounds_per_chunk):
            actions, values = self._policy.act(self._observation, epsilons, self._rng)
            step = self._envs.step(actions)
            self._packer.add(actions, values, step)
            self._keep_score(step)
            self._observation = step.observation
        return self._packer.pack(self._policy.value, self._version)

    def _keep_score(self, step: EnvStep) -> None:
        self._returns += step.reward
        self._lengths += 1
        ended = step.ended
        if episodes := int(ended.sum()):
            self.tally.add("score/train", self._returns[ended].sum(), episodes)
            self.tally.add("episode_length/train", self._lengths[ended].sum(), episodes)
            self._returns[ended], self._lengths[ended] = 0, 0
