"""Loads a run's policy in this process, to act with or to score."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

from ..actors.evaluator import Evaluator
from ..agents.memory import MemoryPolicy
from ..agents.registry import make_agent, restore_config
from ..core.config.defaults import is_atari
from ..core.config.settings import Config, HeldOutConfig, Settings
from ..core.errors import NotFiniteError, RefusedError
from ..core.protocols import Policy
from ..core.scores import EvaluationRequest, Score
from ..core.seeds import Purpose, seed_globals
from ..core.specs import EnvSpec
from ..core.storage.run_folder import PolicyName, RunFolder
from ..core.types import Array, Arrays, Snapshot
from ..envs.atari import AtariSpaces
from ..envs.construction import MaskFromMethod, env_code
from ..envs.factory import make_envs
from ..envs.leaves import unbatched
from ..envs.pools import make_pool
from ..envs.probe import closed_batch, probe
from ..envs.processes import CopyRecovery
from ..envs.spaces import SpaceAdapter, given_mask
from ..envs.vector_view import RowInfo
from ..models.memory import STATE
from ..models.network import CPU

_FOR_ONE_COMMAND = ("eval.epsilon", "eval.max_episode_steps")


class TrainedPolicy:
    """Acts on an environment's own observations, with its own actions. `rollick.load` gives one."""

    spaces: SpaceAdapter
    policy: Policy
    """This is the form of the policy that the evaluator and the renderer take."""

    def __init__(self, config: Config, snapshot: Snapshot | None = None) -> None:
        """Without a `snapshot`, it is only fit for `with_weights`."""
        self.config, self.spec = config, (spec := probe(config.env))
        self.agent = make_agent(config, spec)
        if snapshot:
            self._load(snapshot)
        if is_atari(config.env.id):
            self.spaces, self._mask_is_a_method = AtariSpaces(config.env, spec.action_count), False
        else:
            batch = closed_batch(config.env)
            self.spaces = batch.spaces
            self._mask_is_a_method = isinstance(batch.envs[0], MaskFromMethod)

    def with_weights(self, snapshot: Snapshot) -> Self:
        (twin := copy.copy(self))._load(snapshot)
        return twin

    @property
    def has_memory(self) -> bool:
        return isinstance(self.policy, MemoryPolicy)

    def reset(self) -> None:
        """Begin an episode. A policy with a memory forgets the last one."""
        self._state: Array | None = None

    def initial_state(self, count: int) -> Array:
        """Give the state of `count` new episodes for `act_batch`, which is a row of zeros each."""
        if not self.has_memory:
            raise RefusedError(f"this {self.config.algo} policy has no memory, and so no state")
        return self.policy.initial_state(count)[STATE]

    def act(
        self, observation: Any, info: Mapping[str, Any] | None = None, reward: float | None = None
    ) -> Any:
        """Give the best allowed action. `info` is needed only where it holds the action mask.

        A policy with a memory also needs the `reward` of its last action, if there was one.
        """
        best = self.spec.best_actions(self.preferences(observation, info, reward)[None])
        if isinstance(self.policy, MemoryPolicy):
            self._state = self.policy.state_after(best)[STATE]
        return self.spaces.actions.decode(best)[0]

    def act_batch(
        self, observations: Any, info: Any = None, rewards: Any = None, state: Array | None = None
    ) -> Any:
        """Act on a list of observations, or on a `VectorEnv`'s batch, and give a batch of actions.

        `info` is that environment's, or a list with one for each observation. A policy with a
        memory takes the last `rewards` and the `state`, and gives the actions and the next state.
        """
        rows = unbatched(self.spaces.space, observations)
        if not isinstance(info, list):
            info = [info and RowInfo(info, row) for row in range(len(rows))]
        if self.has_memory and state is None:
            raise RefusedError(
                "this policy has a memory, so pass `state`, at first `initial_state`"
            )
        seen = self._read(rows, info) | self._rewarded(state, rewards, len(rows))
        best = self.spec.best_actions(self.policy.preferences(seen))
        space, each = self.spaces.actions.space, self.spaces.actions.decode(best)
        actions = concatenate(space, each, create_empty_array(space, len(rows)))
        if isinstance(self.policy, MemoryPolicy):
            return actions, self.policy.state_after(best)[STATE]
        return actions

    def q_values(
        self, observation: Any, info: Mapping[str, Any] | None = None, reward: float | None = None
    ) -> Array:
        """Give each action's value in the environment's units of reward, or -inf if forbidden."""
        if not self.agent.has_q_values:
            raise RefusedError(f"{self.config.algo} learns a policy, and no Q-values")
        return self.preferences(observation, info, reward)

    def preferences(
        self, observation: Any, info: Mapping[str, Any] | None = None, reward: float | None = None
    ) -> Array:
        """Give Q-values, or a policy's logits and then its continuous values from -1 to 1."""
        seen = self._read([observation], [info]) | self._rewarded(self._state, reward, 1)
        return np.asarray(self.policy.preferences(seen)[0])

    def _rewarded(self, state: Array | None, rewards: Any, count: int) -> Arrays:
        """Give the state to act in. A row of zeros is a new episode's, and takes no reward."""
        if state is None:
            return {}
        state, expected = np.asarray(state, np.float32), self.initial_state(count).shape
        if state.shape != expected:
            raise RefusedError(f"the state has the shape {state.shape}, and should have {expected}")
        if rewards is None and state.any():
            raise RefusedError(
                "this policy has a memory, and learnt to read the reward of its last action: pass "
                "that too. At the start of an episode, call `reset` instead"
            )
        rewards = np.zeros(count) if rewards is None else np.asarray(rewards, float).reshape(-1)
        if rewards.shape != (count,) or not np.isfinite(rewards).all():
            raise RefusedError(f"the policy needs {count} finite rewards, and was given {rewards}")
        return self.policy.observe({STATE: state}, rewards * state.any(1))

    def _load(self, snapshot: Snapshot) -> None:
        self.snapshot, self.policy = snapshot, self.agent.evaluation_policy(CPU)
        self.reset()
        try:
            self.policy.load(snapshot)
        except RuntimeError as error:
            changed = f"{self.config.env.id} or the network has changed"
            raise RefusedError(f"{changed}: {error}") from error

    def _read(self, observations: list[Any], infos: list[Any]) -> Arrays:
        if not observations or len(infos) != len(observations):
            raise RefusedError(f"there are {len(observations)} observations and {len(infos)} infos")
        rows = []
        for observation, info in zip(observations, infos, strict=True):
            self._check_mask(observation, info)
            rows.append(self.spaces.row(observation, info or {}))
        try:
            return self.spaces.batch(rows)
        except NotFiniteError as error:
            raise RefusedError(f"the policy was given {error}") from None

    def _check_mask(self, observation: Any, info: Mapping[str, Any] | None) -> None:
        if self.spaces.mask_is_in_info and given_mask(observation, info or {}) is None:
            if self._mask_is_a_method:
                raise RefusedError(
                    "this policy obeys the environment's masks, so pass "
                    "{'action_mask': env.action_masks()} as `info`"
                )
            if info is None:
                raise RefusedError("this policy obeys info['action_mask'], so pass `info` too")


def scoring_config(run: RunFolder, overrides: Settings) -> Config:
    """Give the run's config, with the environment that a command scores on as its own."""
    overrides = {f"eval.{k}" if k.startswith("env.") else k: x for k, x in overrides.items()}
    for key in overrides:
        if not key.startswith(("eval.env.kwargs.", "eval.env.wrappers", *_FOR_ONE_COMMAND)):
            raise RefusedError(
                f"{key.replace('eval.env.', 'env.')} cannot be given here, but only env.kwargs.*, "
                f"env.wrappers, {' and '.join(_FOR_ONE_COMMAND)}"
            )
    config = restore_config(run.settings() | overrides)
    if overrides and (saved := run.checkpoints().newest_state()):
        trained_on = EnvSpec.from_json(saved["spec"])
        probe(config.eval_env).check_is(trained_on, "that environment", "the run was trained on")
    return config.model_copy(update={"env": config.eval_env}).changed("eval", env=HeldOutConfig())


def score_run(
    run: RunFolder, name: PolicyName, episodes: int, seed: int, overrides: Settings | None = None
) -> Score:
    """Score a policy on seeds that neither training nor the choice of the best policy used."""
    torch.set_num_threads(1)  # the batches are too small to gain from more threads
    config = scoring_config(run, overrides or {})
    trained = TrainedPolicy(config, run.load_policy(name))
    seed_globals(seed)  # an environment's constructor may use the global generators
    make = partial(make_envs, config.env, recovery=CopyRecovery(config.recovery))
    with closing(Evaluator(config.eval, make_pool(config.env, make), trained.policy)) as evaluator:
        evaluator.start(EvaluationRequest(trained.snapshot, episodes, seed, Purpose.REPORTING))
        score = evaluator.finish()
    assert score
    return score


def caveats(run: RunFolder, name: PolicyName) -> Iterator[str]:
    """Say what a reader of this policy's score should also know."""
    if run.load_policy(name).version == 0 and not run.settings().get("init"):
        yield f"The {name} policy is untrained: it is from before the run's first update."
    trained_on = (run.summary() or {}).get("env_code")
    if trained_on and trained_on != env_code(restore_config(run.settings()).env):
        yield "The environment's code has changed since training. This score is on the new code."
