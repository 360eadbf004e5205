"""A Gymnasium `VectorEnv` as the target, in each auto-reset mode."""

from contextlib import closing

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick as api
from rollick.actors.adders import NStepAdder
from rollick.actors.collectors import StepCollector
from rollick.analysis.export import export
from rollick.core.budget import Budget
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder
from rollick.core.user_code import providing
from rollick.envs.factory import make_envs
from rollick.replay.prioritized import ReplaySpec
from rollick.training.requests import prepared

from helpers import request_for
from toy_envs import FirstAction
from vector_envs import doors
from wild_envs import Doors

MODES = pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])
QUICK = {"eval.least_steps": 0, "eval.clips": 0}


@MODES
@pytest.mark.parametrize("time_limit", [False, True])
def test_each_real_step_is_stored_once_and_none_joins_two_episodes(mode, time_limit):
    """The environment shows 100 * episode + time. Three copies take two vectors of two."""
    words = (f"env.kwargs.mode={mode}", f"env.kwargs.time_limit={time_limit}")
    request, spec = prepared(request_for("vector_envs:scripted", *words, "gamma=0.5", "n_step=2"))
    config, metrics = request.config, Metrics()
    replay = ReplaySpec(config, spec).build(Budget(10**6, None, 0))
    adder, rng = NStepAdder(0, config, spec, None), np.random.default_rng(0)
    with closing(StepCollector(make_envs(config.env, 3), 3, 4)) as collector:
        for _ in range(3):
            replay.buffer.add(collector.collect(FirstAction(), adder, rng, metrics).flush(0))
    assert replay.size == 3 * (9 if mode == "NextStep" else 12)
    assert metrics.means() == {"score/train": 7, "episode_length/train": 3}
    learnt = replay.buffer.sample(1, 1000).transitions
    shown, reached = learnt.observation["state"][:, 0], learnt.next_observation["state"][:, 0]
    assert (reached - shown == np.where(shown % 100 == 2, 1, 2)).all()
    assert (learnt.reward == 2 ** (shown % 100) * (reached - shown)).all()
    assert (learnt.discount == (time_limit | (reached % 100 < 3)) * 0.5 ** (reached - shown)).all()


@MODES
def test_it_trains_scores_and_resumes_under_masks(tmp_path, mode):
    """The environment raises at a forbidden action, in the copies that nobody watches too."""
    settings = QUICK | {"env.kwargs.mode": mode, "gamma": 0.5}
    run = api.train(doors, settings, steps=2500, local=True, out=tmp_path)
    assert run.summary["score"]["returns"] == [5] * 10
    assert api.resume(run, steps=2600, local=True).summary["env_steps"] == 2600
    assert api.load(run).act(*Doors().reset()) == 2


def test_it_is_exported(tmp_path):
    run = api.train(doors, QUICK, algo="reinforce", steps=100, local=True, out=tmp_path / "run")
    export(RunFolder(run.path), "best", tmp_path / "model.onnx")
    feed = {"obs": np.zeros((1, 1), np.float32), "action_mask": np.int8([[0, 0, 1]])}
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0] == [2]


def test_a_maker_is_given_its_size_and_a_seed_and_a_fixed_size_sets_the_copies():
    asked = []

    def make(num_envs, seed):
        asked.append((num_envs, seed))
        return gymnasium.make_vec("CartPole-v1", num_envs)

    with providing({"__main__:make": make}):
        env = prepared(request_for("__main__:make"))[0].config.env
        for count in (5, 7):
            make_envs(env, count).close()
    assert ([size for size, _ in asked], len({seed for _, seed in asked})) == ([1, 5, 7], 3)
    assert prepared(request_for("vector_envs:doors"))[0].config.actors.envs == 18


def test_a_same_step_reset_that_is_not_declared_is_refused(tmp_path):
    def make():
        vector = SyncVectorEnv([Doors], autoreset_mode=AutoresetMode.SAME_STEP)
        undeclared = gymnasium.vector.VectorEnv()
        vars(undeclared).update(vars(vector), step=vector.step, reset=vector.reset, metadata={})
        del undeclared.autoreset_mode
        return undeclared

    with pytest.raises(api.RefusedError, match="resets in the same step, and does not say so"):
        api.train(make, local=True, out=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["gymnasium", "envpool"])
def test_native_cartpole_is_solved_on_ray(tmp_path, library):
    pytest.importorskip(library)
    run = api.train(f"vector_envs:{library}_cartpole", out=tmp_path)
    assert run.summary["stop_reason"] == "solved"
