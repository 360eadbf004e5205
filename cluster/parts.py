"""Builds the parts that compute with torch. Both wirings use these, and only connect them."""

from functools import partial

import torch

from ..actors.evaluation import Evaluator
from ..actors.filming import illustrations
from ..actors.policies import make_policy
from ..actors.rollout import Rollout
from ..core.protocols import BatchSource, ExperienceSink, Policy, WeightSink, WeightSource
from ..core.types import State
from ..envs.factory import make_envs
from ..learner.device import choose_device
from ..learner.factory import make_algorithm
from ..learner.loop import Learner
from .planning import Plan


def build_rollout(
    plan: Plan,
    index: int,
    sink: ExperienceSink,
    weights: WeightSource,
    state: State | None,
    threads: int = 1,
) -> Rollout:
    config, spec = plan.config, plan.spec
    make = partial(make_envs, config.env, threads=threads)
    policy = make_policy(config, spec, training=True)
    rollout = Rollout(config, spec, index, make, policy, sink, weights)
    if state:
        rollout.restore(state)
    return rollout


def build_learner(
    plan: Plan, source: BatchSource, weights: WeightSink, state: State | None
) -> Learner:
    config, threads = plan.config, plan.learner_threads
    device = choose_device(config.learner.device)
    look_ahead = threads > 1 and config.family.uses_replay
    torch.set_num_threads((threads + 1) // 2 if look_ahead else threads)  # each half has its own
    algorithm = make_algorithm(config, plan.spec, device)
    learner = Learner(config, algorithm, device, source, weights, look_ahead)
    if state:
        learner.restore(state)
    return learner


def build_evaluator(plan: Plan, policy: Policy | None = None) -> Evaluator:
    config = plan.config
    policy = policy or make_policy(config, plan.spec, training=False)
    make_env = partial(make_envs, config.env, 1)
    return Evaluator(config.eval, make_env, policy, partial(illustrations, config))
