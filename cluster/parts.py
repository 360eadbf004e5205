"""Builds the parts that compute with torch. Both wirings use these, and only connect them."""

from functools import partial

import torch

from ..actors.evaluation import Evaluator
from ..actors.q_policy import QPolicy
from ..actors.rollout import Rollout
from ..core.protocols import BatchSource, ExperienceSink, WeightSink, WeightSource
from ..envs.factory import make_envs
from ..learner.device import choose_device
from ..learner.dqn import DQN
from ..learner.loop import Learner
from .planning import Plan


def build_rollout(
    plan: Plan, index: int, sink: ExperienceSink, weights: WeightSource, threads: int = 1
) -> Rollout:
    config = plan.config
    envs = make_envs(config.env, config.envs_per_actor, threads)
    return Rollout(config, index, envs, QPolicy(plan.spec, config.network), sink, weights)


def build_learner(plan: Plan, source: BatchSource, weights: WeightSink) -> Learner:
    config = plan.config
    device = choose_device(config.learner.device)
    look_ahead = plan.learner_threads > 1
    torch.set_num_threads((plan.learner_threads + 1) // 2)  # for each of the learner's two halves
    algorithm = DQN(config, plan.spec, device)
    return Learner(config, algorithm, device, source, weights, look_ahead)


def build_evaluator(plan: Plan) -> Evaluator:
    config = plan.config
    make_env = partial(make_envs, config.env, 1)
    return Evaluator(config.eval, make_env, QPolicy(plan.spec, config.network))
