"""RLlib's DQN, PPO and SAC as baselines, under Rollick's environment, budget and scoring.

A baseline is no agent: RLlib does all its training, and its run cannot be resumed or loaded.
"""

import copy
import importlib.util
import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from ..actors.evaluator import Evaluator
from ..agents.base import Algorithm
from ..agents.distributions import ModePolicy
from ..agents.registry import describe_actions
from ..core import clock
from ..core.budget import Budget
from ..core.config.defaults import Task
from ..core.config.loading import settings_of
from ..core.config.settings import Config, Settings
from ..core.errors import RefusedError
from ..core.metrics import Metrics
from ..core.seeds import Purpose, env_seeds, random_stream
from ..core.specs import MASK, EnvSpec
from ..core.storage.run_folder import RunFolder
from ..core.types import Array, Arrays, Snapshot, StoreStatus
from ..envs.factory import make_envs
from ..envs.pools import make_pool
from ..learner.loop import LearnerCounts
from ..training.coordinator import Report
from ..training.display import Display
from ..training.evaluation import EvaluationScheduler
from ..training.reporter import Reporter
from ..training.requests import Request, prepared

BASELINES = {"rllib-dqn": "DQN", "rllib-ppo": "PPO", "rllib-sac": "SAC"}

_RLLIB_NEEDS = ("tree", "ormsgpack")  # RLlib itself ships with Ray, and fails without these
_UNREAD = (
    "actors.envs",
    "learner.learning_rate",
    "learner.ramp",
    "learner.final",
    "learner.averaging",
    "init",
    "callbacks",
    "tracking.",
)
_REPLAY_STEPS_PER_ITERATION = 100


class Baseline(Algorithm[Config]):
    """Reads only the settings for the environment, the budget and the scoring."""

    @classmethod
    def defaults(cls, task: Task) -> Settings:
        return {"env.flatten": True}

    @classmethod
    def reads(cls, setting: str) -> bool:
        return super().reads(setting) and not setting.startswith(_UNREAD)

    @classmethod
    def takes(cls, spec: EnvSpec) -> bool:
        return spec.is_numbered or not spec.choices

    def check(self) -> None:
        unfit, fit = (
            ("rllib-dqn", "rllib-sac") if self.spec.continuous else ("rllib-sac", "rllib-dqn")
        )
        if self.config.algo == unfit:
            kind = describe_actions(self.spec)
            raise RefusedError(f"{unfit} cannot take {kind} actions. Use {fit} or rllib-ppo")
        if not all(map(importlib.util.find_spec, _RLLIB_NEEDS)):
            raise RefusedError(
                f"{self.config.algo} needs RLlib, which is the extra `rllib`. "
                f'In a clone: pip install ".[rllib]"'
            )


def as_floats(spec: EnvSpec, observation: Arrays) -> Array:
    """Give images channels-last from 0 to 1, and indices one-hot."""
    ((name, field),) = spec.network_fields.items()
    raw = observation[name]
    if field.stack:
        return np.moveaxis(raw, 1, -1).astype(np.float32) / np.float32(255)
    if field.categories:
        columns = zip(raw.T, field.categories, strict=True)
        raw = np.concatenate([x[:, None] == np.arange(count) for x, count in columns], 1)
    return raw.astype(np.float32)


class GymView(gymnasium.Env[Array, Any]):
    """Shows RLlib just what Rollick's training sees, and keeps the true score.

    RLlib knows no masks, so a forbidden action is replaced by the first allowed one.
    """

    def __init__(self, config: Config) -> None:
        one_copy = config.env.model_copy(update={"vectorized": False})
        self._shaping, self._envs = config.actors, make_envs(one_copy, 1)
        seeds = env_seeds(random_stream(config.seed, Purpose.TRAINING), Purpose.TRAINING, 1)
        self._upcoming = self._show(self._envs.reset(seeds))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._upcoming.shape)
        if elements := self._envs.spec.continuous:
            self.action_space = gymnasium.spaces.Box(-1, 1, (elements,))
        else:
            self.action_space = gymnasium.spaces.Discrete(self._envs.spec.action_count)
        self._score, self._length = 0.0, 0
        self.steps = 0
        self.metrics = Metrics()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """The batch resets by itself, so this only shows where it is."""
        return self._upcoming, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._allowed is not None and not self._allowed[action]:
            action = int(self._allowed.argmax())
        step = self._envs.step(np.array([action], self._envs.spec.action.dtype))
        reward, reached = float(step.reward[0]), self._show(step.reached)
        self._upcoming = self._show(step.observation) if step.ended[0] else reached
        self.steps += 1
        self._score, self._length = self._score + reward, self._length + 1
        if step.ended[0]:
            self.metrics.add_episode(self._score, self._length, step.info[0])
            self._score, self._length = 0.0, 0
        if self._shaping.clip_rewards:
            reward = min(max(reward, -1.0), 1.0)
        terminal = step.terminated[0] or (step.life_lost[0] and self._shaping.cut_at_life_loss)
        return reached, reward, bool(terminal), bool(step.truncated[0]), {}

    def close(self) -> None:
        self._envs.close()

    def _show(self, observation: Arrays) -> Array:
        self._allowed: Array | None = observation[MASK][0] if MASK in observation else None
        return np.asarray(as_floats(self._envs.spec, observation)[0])


class RllibModel:
    """Gives an RLlib module's best action a preference of 1 and the others 0, or its mean."""

    def __init__(self, spec: EnvSpec, module: Any) -> None:
        self._spec, self._module = spec, copy.deepcopy(module)

    def load(self, weights: Arrays) -> None:
        self._module.set_state(weights)

    def __call__(self, observation: Arrays) -> Array:
        batch = {"obs": torch.from_numpy(as_floats(self._spec, observation))}
        out = self._module.forward_inference(batch)
        if self._spec.continuous:
            kind = self._module.get_inference_action_dist_cls()
            mode = kind.from_logits(out["action_dist_inputs"]).to_deterministic().sample()
            return np.asarray(mode.numpy(force=True))
        best = out["actions"] if "actions" in out else out["action_dist_inputs"].argmax(1)
        return np.asarray(np.eye(self._spec.action_count)[best.numpy()])


def run_baseline(request: Request, path: Path) -> None:
    """Train in this Ray worker, at RLlib's own defaults. An update is one of its iterations."""
    request, spec = prepared(request)
    config = request.config.changed("actors", count=1)
    budget = Budget(config.steps, config.minutes, clock.now())
    settings = {key: x for key, x in settings_of(config).items() if Baseline.reads(key)}
    run = RunFolder.create(path, settings)
    with ExitStack() as stack:
        stack.enter_context(run.locked())
        display = stack.enter_context(closing(Display(run.root / "train.log")))
        reporter = stack.enter_context(closing(Reporter(run, config, budget, display)))
        rllib = stack.enter_context(_built(config))
        env: GymView = rllib.env_runner.env.unwrapped.envs[0].unwrapped
        policy = ModePolicy(RllibModel(spec, rllib.get_module()), spec, config.eval.epsilon)
        evaluator = Evaluator(config.eval, make_pool(config.eval_env), policy)
        stack.callback(evaluator.close)

        def snapshot() -> Snapshot:
            weights = {key: np.array(x) for key, x in rllib.get_module().get_state().items()}
            return Snapshot(reporter.counts.updates, weights, {})

        scheduler = EvaluationScheduler(
            config, run, reporter, evaluator.start, evaluator.finish, budget, may_cut_short=False
        )
        reporter.start_clock()
        while (reason := scheduler.stop_reason()) is None:
            with env.metrics.busy("learner"):
                rllib.train()
            steps, counts = env.steps, LearnerCounts(reporter.counts.updates + 1)
            status = StoreStatus(steps, 0, 0, budget.progress(steps), budget.steps_left(steps) == 0)
            reporter.record(Report(status, counts, env.metrics.drain()))
            scheduler.begin_if_due(snapshot)
            while scheduler.tracker.is_evaluating and (score := evaluator.finish()):
                scheduler.record(score)
        reporter.flush()
        scheduler.save_policies(final := snapshot())
        score = scheduler.score_the_best(final)
        run.write_summary(reporter.summary(reason, scheduler.tracker.best, score, request.env_code))


@contextmanager
def _built(config: Config) -> Iterator[Any]:
    import ray
    from ray import tune
    from ray.rllib import algorithms
    from ray.tune.trainable import trainable

    torch.set_num_threads(config.learner.threads or 1)
    logging.getLogger("ray.rllib").setLevel(logging.ERROR)
    name = f"rollick-{ray.get_runtime_context().get_worker_id()}"
    tune.register_env(name, lambda context: GymView(context["config"]))
    settings = getattr(algorithms, BASELINES[config.algo]).get_default_config()
    settings.environment(name, env_config={"config": config}, disable_env_checking=True)
    settings.env_runners(num_env_runners=0).debugging(seed=config.seed)
    settings.learners(num_gpus_per_learner=int(bool(ray.get_gpu_ids())))
    settings.training(gamma=config.gamma)
    if config.algo != "rllib-ppo":  # this changes only how often it reports
        settings.reporting(min_sample_timesteps_per_iteration=_REPLAY_STEPS_PER_ITERATION)
    with tempfile.TemporaryDirectory() as results:
        trainable.DEFAULT_STORAGE_PATH = results  # type: ignore[attr-defined]  # not ~/ray_results
        algorithm = settings.build_algo()
        try:
            yield algorithm
        finally:
            algorithm.stop()
