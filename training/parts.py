"""Builds each part of a run from its agent. Every backend uses these, and only connects them."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import torch

from ..actors.evaluator import Evaluator
from ..actors.rendering import ClipMaker
from ..actors.rollout import Rollout
from ..core.config.settings import Config, EnvConfig, OffPolicyConfig
from ..core.metrics import Metrics
from ..core.protocols import BatchSource, EnvBatch, ExperienceSink, WeightSink, WeightSource
from ..core.seeds import seed_globals
from ..core.storage.checkpoints import Checkpoint
from ..core.types import Segment, Snapshot, State
from ..envs.factory import make_envs
from ..envs.pools import make_pool
from ..envs.processes import CopyRecovery
from ..learner.device import learner_device
from ..learner.loop import Learner
from ..models.network import CPU
from ..replay.store import Store
from .planning import Plan

R = TypeVar("R", covariant=True)


class Part(Protocol[R]):
    """Works a step at a time. The learner, the evaluator and each rollout are parts."""

    metrics: Metrics

    def step(self) -> bool:
        """Work for a moment. False means that there was nothing to do."""

    def report(self) -> R:
        """Give what the coordinator follows of it."""

    def close(self) -> None: ...


class WeightBoard:
    """Passes snapshots from the learner to the rollouts, within one process."""

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def newest(self, wait: bool = False) -> Snapshot:
        return self._snapshot


def fill_store(
    call: Callable[[Callable[[Store], None]], object], checkpoint: Checkpoint | None
) -> None:
    """Load a new store a segment at a time. `call` applies a function to it, wherever it is."""
    if checkpoint:
        for segment in checkpoint.segments():
            call(partial(_load_segment, segment))
        state = checkpoint.state["store"]
        call(lambda store: store.restore(state))


def _load_segment(segment: Segment, store: Store) -> None:
    store.load(segment)


def build_rollout(
    plan: Plan,
    index: int,
    sink: ExperienceSink,
    weights: WeightSource,
    state: State | None,
    threads: int = 1,
    device: torch.device = CPU,
    own_pace: bool = False,
) -> Rollout:
    agent, config = plan.agent, plan.config
    seed_globals(config.seed + index)  # an environment's constructor may draw from them
    policy = agent.training_policy(index, device)
    make = _env_maker(config.env, config, metrics := Metrics(), threads)
    adder, lag = agent.adder(index, policy), agent.store().max_policy_lag
    rollout = Rollout(
        config, index, make, policy, adder, sink, weights, lag, own_pace, metrics, plan.env_calls
    )
    if state:
        rollout.restore(state)
    return rollout


def build_learner(
    plan: Plan, source: BatchSource, weights: WeightSink, state: State | None
) -> Learner:
    agent, config = plan.agent, plan.config
    threads, device = plan.learner_threads, learner_device(plan.gpu)
    halves = threads > 1 and isinstance(config, OffPolicyConfig)
    torch.set_num_threads((threads + 1) // 2 if halves else threads)  # each half has its own
    torch.default_generator.manual_seed(config.seed)
    trainer, period = agent.trainer(device), agent.store().broadcast_period
    overlap = {"look_ahead": halves} if device == CPU else {"read_late": True}
    options = overlap | {"calibrates": not config.init}
    learner = Learner(config.learner, trainer, device, source, weights, period, **options)
    if state:
        learner.restore(state)
    return learner


def build_evaluator(
    plan: Plan, threads: int = 1, device: torch.device = CPU, own_pace: bool = False
) -> Evaluator:
    agent, config = plan.agent, plan.config
    clip_maker = ClipMaker(config, agent.has_q_values) if config.eval.clips else None
    make = _env_maker(config.eval_env, config, metrics := Metrics())
    pool = make_pool(config.eval_env, make, threads, own_pace)
    return Evaluator(config.eval, pool, agent.evaluation_policy(device), clip_maker, metrics)


def _env_maker(
    env: EnvConfig, config: Config, metrics: Metrics, threads: int = 1
) -> Callable[[int], EnvBatch]:
    recovery = CopyRecovery(config.recovery, metrics.add_replaced_copy)
    return partial(make_envs, env, threads=threads, recovery=recovery)
