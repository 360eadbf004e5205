"""Loads and scores a run's policy in this process."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import torch

from ..actors.evaluation import Evaluator
from ..actors.policies import OwnPolicy, make_policy
from ..core.algorithms import RLLIB
from ..core.config import Config
from ..core.errors import RefusedError
from ..core.run_folder import PolicyName, RunFolder
from ..core.scores import Score, Trial
from ..core.seeds import Purpose, seed_globals
from ..core.types import EnvSpec
from ..envs.factory import make_envs
from ..envs.making import env_code
from ..envs.probing import probe


def load_player(
    run: RunFolder, name: PolicyName, config: Config | None = None, spec: EnvSpec | None = None
) -> OwnPolicy:
    config = config or run.config()
    if config.family is RLLIB:
        raise RefusedError(f"{run.path} is RLlib's run; its score is in its summary.json")
    policy = make_policy(config, spec or probe(config.env), training=False)
    try:
        policy.load(run.load_policy(name))
    except RuntimeError as error:
        raise RefusedError(f"{config.env.id} or the network has changed: {error}") from error
    return policy


def score_run(run: RunFolder, name: PolicyName, episodes: int, seed: int) -> Score:
    """On seeds that neither training nor the choice of the best policy used."""
    torch.set_num_threads(1)  # the batches are too small to share out
    config, player = run.config(), load_player(run, name)
    seed_globals(seed)  # a constructor may draw from them
    with closing(Evaluator(config.eval, partial(make_envs, config.env, 1), player)) as evaluator:
        evaluator.start(Trial(run.load_policy(name), episodes, seed, Purpose.REPORTING))
        while (score := evaluator.score()) is None:
            evaluator.step()
    return score


def caveats(run: RunFolder, name: PolicyName) -> Iterator[str]:
    """Say what a reader of this policy's score should also know."""
    if run.load_policy(name).version == 0:
        yield f"The {name} policy is untrained: it is from before the run's first update."
    trained_on = (run.summary() or {}).get("env_code")
    if trained_on and trained_on != env_code(run.config().env):
        yield "The environment's code has changed since training. This score is on the new code."
