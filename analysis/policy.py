"""Loads a run's policy in this process, to act with or to score."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from ..actors.evaluator import Evaluator
from ..agents.registry import make_agent, restore_config
from ..core.config.defaults import is_atari
from ..core.config.settings import Config
from ..core.errors import NotFiniteError, RefusedError
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import Purpose, seed_globals
from ..core.storage.run_folder import PolicyName, RunFolder
from ..core.types import Array
from ..envs.atari import AtariSpaces
from ..envs.construction import MaskFromMethod, env_code
from ..envs.factory import make_envs
from ..envs.pools import make_pool
from ..envs.probe import closed_batch, probe
from ..envs.processes import CopyRecovery
from ..envs.spaces import SpaceAdapter, given_mask
from ..models.network import CPU


class TrainedPolicy:
    """Acts on an environment's own observations, with its own actions. `rollick.load` gives one."""

    spaces: SpaceAdapter

    def __init__(self, run: RunFolder, name: PolicyName, config: Config | None = None) -> None:
        self.config = config = config or restore_config(run.settings())
        self.spec = spec = probe(config.env)
        self.agent, self.snapshot = make_agent(config, spec), run.load_policy(name)
        self.policy = self.agent.evaluation_policy(CPU)
        """This is the form of the policy that the evaluator and the renderer take."""
        try:
            self.policy.load(self.snapshot)
        except RuntimeError as error:
            raise RefusedError(f"{config.env.id} or the network has changed: {error}") from error
        if is_atari(config.env.id):
            self.spaces, self._mask_is_a_method = AtariSpaces(config.env, spec.action_count), False
        else:
            batch = closed_batch(config.env)
            self.spaces = batch.spaces
            self._mask_is_a_method = isinstance(batch.envs[0], MaskFromMethod)

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Give the best allowed action. `info` is needed only where it holds the action mask."""
        best = self.spec.best_actions(self.preferences(observation, info)[None])
        return self.spaces.actions.decode(best)[0]

    def q_values(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """Give each action's value in the environment's units of reward, or -inf if forbidden."""
        if not self.agent.has_q_values:
            raise RefusedError(f"{self.config.algo} learns a policy, and no Q-values")
        return self.preferences(observation, info)

    def preferences(self, observation: Any, info: Mapping[str, Any] | None = None) -> Array:
        """Give Q-values, or a policy's logits and then its continuous values from -1 to 1."""
        if self.spaces.mask_is_in_info and given_mask(observation, info or {}) is None:
            if self._mask_is_a_method:
                raise RefusedError(
                    "this policy obeys the environment's masks, so pass "
                    "{'action_mask': env.action_masks()} as `info`"
                )
            if info is None:
                raise RefusedError("this policy obeys info['action_mask'], so pass `info` too")
        try:
            batch = self.spaces.batch([self.spaces.row(observation, info or {})])
        except NotFiniteError as error:
            raise RefusedError(f"the policy was given {error}") from None
        return np.asarray(self.policy.preferences(batch)[0])


def score_run(run: RunFolder, name: PolicyName, episodes: int, seed: int) -> Score:
    """Score a policy on seeds that neither training nor the choice of the best policy used."""
    torch.set_num_threads(1)  # the batches are too small to gain from more threads
    trained = TrainedPolicy(run, name)
    config = trained.config
    seed_globals(seed)  # an environment's constructor may use the global generators
    make = partial(make_envs, config.env, recovery=CopyRecovery(config.recovery))
    with closing(Evaluator(config.eval, make_pool(config.env, make), trained.policy)) as evaluator:
        evaluator.start(EvaluationRequest(trained.snapshot, episodes, seed, Purpose.REPORTING))
        score = evaluator.finish()
    assert score
    return score


def caveats(run: RunFolder, name: PolicyName) -> Iterator[str]:
    """Say what a reader of this policy's score should also know."""
    if run.load_policy(name).version == 0:
        yield f"The {name} policy is untrained: it is from before the run's first update."
    trained_on = (run.summary() or {}).get("env_code")
    if trained_on and trained_on != env_code(restore_config(run.settings()).env):
        yield "The environment's code has changed since training. This score is on the new code."
