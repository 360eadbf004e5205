"""Builds the parts that compute with torch. Every wiring uses these, and only connects them."""

from functools import partial

import torch

from ..actors.evaluation import Evaluator
from ..actors.filming import ClipMaker
from ..actors.inference import CPU
from ..actors.policies import make_policy
from ..actors.rollout import Rollout
from ..core.checkpoints import Checkpoint
from ..core.protocols import BatchSource, ExperienceSink, Policy, WeightSink, WeightSource
from ..core.seeds import seed_globals
from ..core.types import Snapshot, State
from ..envs.factory import make_envs
from ..learner.device import learner_device
from ..learner.factory import make_algorithm
from ..learner.loop import Learner
from ..replay.factory import make_store
from ..replay.store import Store
from .planning import Plan


class WeightBoard:
    """A `WeightSink` and a `WeightSource`, within one process."""

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def newest(self) -> Snapshot:
        return self._snapshot


def build_store(plan: Plan, checkpoint: Checkpoint | None) -> Store:
    store = make_store(plan.config, plan.spec, plan.budget)
    if checkpoint:
        for segment in checkpoint.segments():
            store.load(segment)
        store.restore(checkpoint.state["store"])
    return store


def build_rollout(
    plan: Plan,
    index: int,
    sink: ExperienceSink,
    weights: WeightSource,
    state: State | None,
    threads: int = 1,
    device: torch.device = CPU,
) -> Rollout:
    config, spec = plan.config, plan.spec
    seed_globals(config.seed + index)  # an environment's constructor may draw from them
    make = partial(make_envs, config.env, threads=threads)
    policy = make_policy(config, spec, training=True, device=device)
    rollout = Rollout(config, spec, index, make, policy, sink, weights)
    if state:
        rollout.restore(state)
    return rollout


def build_learner(
    plan: Plan, source: BatchSource, weights: WeightSink, state: State | None
) -> Learner:
    config, threads = plan.config, plan.learner_threads
    device = learner_device(plan.gpu)
    halves = threads > 1 and config.family.uses_replay
    torch.set_num_threads((threads + 1) // 2 if halves else threads)  # each half has its own
    algorithm = make_algorithm(config, plan.spec, device)
    if threads == 2 and device == CPU:  # with more, each operation is shared out already
        algorithm.use_a_second_core()
    overlap = {"look_ahead": halves} if device == CPU else {"read_late": True}
    learner = Learner(config, algorithm, device, source, weights, **overlap)
    if state:
        learner.restore(state)
    return learner


def build_evaluator(
    plan: Plan, policy: Policy | None = None, threads: int = 1, device: torch.device = CPU
) -> Evaluator:
    config = plan.config
    policy = policy or make_policy(config, plan.spec, training=False, device=device)
    make_env = partial(make_envs, config.env, 1)
    clip_maker = ClipMaker(config) if config.eval.clips else None
    return Evaluator(config.eval, make_env, policy, clip_maker, threads)
