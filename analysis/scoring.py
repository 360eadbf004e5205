"""Scores a run's policy in this process."""

from contextlib import closing
from functools import partial

import torch

from ..actors.evaluation import Evaluator
from ..actors.q_policy import QPolicy
from ..core.run_folder import PolicyName, RunFolder
from ..core.scores import Score, Trial
from ..core.seeds import Purpose
from ..envs.factory import make_envs, probe


def score_run(run: RunFolder, policy: PolicyName, episodes: int, seed: int) -> Score:
    """On seeds that neither training nor the choice of the best policy used."""
    config, snapshot = run.config(), run.load_policy(policy)
    torch.set_num_threads(1)  # the batches are too small to share out
    player = QPolicy(probe(config.env), config.network)
    with closing(Evaluator(config.eval, partial(make_envs, config.env, 1), player)) as evaluator:
        evaluator.start(Trial(snapshot, episodes, seed, Purpose.REPORTING))
        while (score := evaluator.score()) is None:
            evaluator.step()
    return score
