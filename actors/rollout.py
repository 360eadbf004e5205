"""A rollout actor: fetches weights, plays, and sends what happened."""

from collections.abc import Callable
from functools import partial

from ..core.config import Config
from ..core.metrics import Tally
from ..core.protocols import EnvBatch, ExperienceSink, Policy, ValuePolicy, WeightSource
from ..core.seeds import Purpose, random_stream
from ..core.types import Chunk, EnvSpec, Parcel, Snapshot, State
from .collectors import EpisodeCollector, StepCollector
from .packing import NStepPacker
from .parcels import ParcelPacker
from .shaping import Shaping


class Rollout:
    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        index: int,
        make_envs: Callable[[int], EnvBatch],
        policy: Policy,
        sink: ExperienceSink,
        weights: WeightSource,
    ) -> None:
        self._policy, self._sink, self._weights = policy, sink, weights
        self._on_policy = not config.family.uses_replay
        self._packer = _packer(config, spec, index, policy)
        self._collector = (
            EpisodeCollector(config, partial(make_envs, 1), self._packer)
            if config.family.experience == "episodes"
            else StepCollector(config, index, make_envs(config.envs_per_actor), self._packer)
        )
        self._rng = random_stream(config.seed, Purpose.TRAINING, index)
        self._playing: Snapshot | None = None
        self._unsent: Chunk | Parcel | None = None
        self.tally = Tally()

    def step(self) -> bool:
        """Play, unless something is waiting to be sent, and offer it. False if it has to wait."""
        if self._unsent is None:
            snapshot = self._weights.newest()
            if self._on_policy and snapshot is self._playing:
                return False
            with self.tally.busy("actors"):
                if snapshot is not self._playing:  # a restarted learner may reuse a version
                    self._policy.load(snapshot)
                    self._playing = snapshot
                self._collector.collect(self._policy, self._sink.progress, self._rng, self.tally)
                self._unsent = self._packer.pack(snapshot.version)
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

    def close(self) -> None:
        self._collector.close()


def _packer(
    config: Config, spec: EnvSpec, index: int, policy: Policy
) -> NStepPacker | ParcelPacker:
    n_step = config.n_step if config.family.reads("n_step") else 1
    actors = config.actors
    shaping = Shaping(n_step, config.gamma, actors.clip_rewards, actors.cut_at_life_loss)
    if not config.family.uses_replay:
        return ParcelPacker(index, shaping)
    bootstrap = policy.value if isinstance(policy, ValuePolicy) else None
    return NStepPacker(spec, index, shaping, bootstrap)
