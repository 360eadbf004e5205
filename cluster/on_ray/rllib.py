"""RLlib as a yardstick: its training under Rollick's environment, budget and scoring."""

import copy
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import ray
import torch
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.trainable import trainable

from ...actors.policies import epsilon_greedy, without_forbidden
from ...core.checkpoints import Checkpoint
from ...core.errors import RefusedError
from ...core.loading import Request
from ...core.metrics import Tally
from ...core.types import Array, Arrays, EnvSpec, ReplayStatus, Segment, Snapshot, StoreState
from ...envs.gym_view import GymView, as_floats
from .. import parts
from ..local import LocalWiring, local_plan
from ..wiring import NO_LIFELINE, Capture, Lifeline

_DQN_STEPS_PER_ITERATION = 100


@contextmanager
def rllib_wiring(request: Request, spec: EnvSpec, started: float) -> Iterator["RllibWiring"]:
    if not ray.is_initialized():
        raise RefusedError(f"{request.config.algo} runs only under `rollick compare`")
    with ExitStack() as cleanup:
        yield RllibWiring(local_plan(request, spec, started), cleanup)


class RllibPolicy:
    """Plays the best action of an RLlib module."""

    def __init__(self, spec: EnvSpec, module: Any) -> None:
        self._spec, self._module = spec, copy.deepcopy(module)

    def load(self, snapshot: Snapshot) -> None:
        self._module.set_state(snapshot.online)

    def act(
        self, observation: Arrays, epsilon: Array | float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        batch = {"obs": torch.from_numpy(as_floats(self._spec, observation))}
        out = self._module.forward_inference(batch)
        best = out["actions"] if "actions" in out else out["action_dist_inputs"].argmax(1)
        # As in training, the first allowed action stands in for a forbidden one.
        preferences = without_forbidden(np.eye(self._spec.actions)[best.numpy()], observation)
        return epsilon_greedy(preferences, epsilon, rng)[0], np.full(len(preferences), np.nan)


class RllibWiring(LocalWiring):
    """RLlib's own defaults, in one process as a Rollick trial is. An update is one iteration."""

    def start(self, checkpoint: Checkpoint | None = None, lifeline: Lifeline = NO_LIFELINE) -> str:
        config = self.plan.config
        torch.set_num_threads(self.plan.learner_threads)
        logging.getLogger("ray.rllib").setLevel(logging.ERROR)
        results = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        trainable.DEFAULT_STORAGE_PATH = results  # type: ignore[attr-defined]  # not ~/ray_results
        tune.register_env(name := f"rollick-{ray.get_runtime_context().get_worker_id()}", _view)
        settings: Any = PPOConfig() if config.algo == "rllib-ppo" else DQNConfig()
        settings.environment(name, env_config={"config": config}, disable_env_checking=True)
        settings.env_runners(num_env_runners=0).debugging(seed=config.seed)
        settings.learners(num_gpus_per_learner=int(bool(ray.get_gpu_ids())))
        settings.training(gamma=config.gamma)
        if config.algo == "rllib-dqn":  # only how often it reports
            settings.reporting(min_sample_timesteps_per_iteration=_DQN_STEPS_PER_ITERATION)
        self._algorithm = settings.build_algo()
        self._cleanup.callback(self._algorithm.stop)

        self._env: GymView = self._algorithm.env_runner.env.unwrapped.envs[0].unwrapped
        self._iterations, self._tally = 0, Tally()
        policy = RllibPolicy(self.plan.spec, self._algorithm.get_module())
        self._evaluator = self._cleanup.enter_context(
            closing(parts.build_evaluator(self.plan, policy))
        )
        self._tallies = [self._tally, self._env.tally, self._evaluator.tally]
        return "cuda" if ray.get_gpu_ids() else "cpu"

    def published(self) -> Snapshot:
        weights = self._algorithm.get_module().get_state()
        return Snapshot(self._iterations, {name: np.array(x) for name, x in weights.items()}, {})

    def full_segments(self, saved_rows: Mapping[str, int]) -> list[Segment]:
        return []

    def capture(self, saved_rows: Mapping[str, int]) -> Capture:
        """RLlib's own state is pickled, so it is left out, and the run cannot be resumed."""
        return Capture({}, {}, StoreState(self._status(), {}, []))

    def _final_weights(self) -> Snapshot:
        return self.published()

    def _counts(self) -> tuple[int, int]:
        return self._iterations, 0

    def _train_a_moment(self) -> None:
        with self._tally.busy("learner"):
            self._algorithm.train()
        self._iterations += 1

    def _status(self) -> ReplayStatus:
        budget, steps = self.plan.budget, self._env.steps
        return ReplayStatus(steps, 0, 0, budget.progress(steps), budget.steps_left(steps) == 0)


def _view(context: dict[str, Any]) -> GymView:
    return GymView(context["config"])
