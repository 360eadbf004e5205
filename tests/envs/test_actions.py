"""Continuous, mixed and very many actions, from an agent's row to the environment and an export."""

import numpy as np
import onnxruntime
import pytest
import torch

import rollick as api
from rollick.analysis.export import export
from rollick.core.specs import EnvSpec
from rollick.core.storage.run_folder import RunFolder
from rollick.envs.actions import read_actions
from rollick.envs.leaves import leaves
from rollick.training.requests import prepared

from continuous_envs import ACTION_SPACES, Strict
from helpers import request_for

SMALL = {"eval.least_steps": 0, "eval.clips": 0, "network.hidden": [16], "actors.envs": 2}
SLOW = (
    "untidy_envs:Signal",
    "env.kwargs.step_seconds=0.01",
    "env.wrappers=[continuous_envs:Continuous]",
)


def decoded(kind, *row):
    return read_actions(ACTION_SPACES[kind]).decode(np.float32([row]))[0]


def test_a_share_maps_between_two_bounds_and_steeply_towards_a_missing_one():
    np.testing.assert_allclose(decoded("lopsided", -1, 0, 0.5), [0, 5e-4, 2e6], rtol=1e-6)
    np.testing.assert_allclose(decoded("open", 0, -1, 1), [0, 5, -5])
    reach = np.sinh(6) / 2
    np.testing.assert_allclose(decoded("open", -1, 1, -1), [-reach, 5 + reach, -5 - reach])
    np.testing.assert_allclose(decoded("widest", 0, 1, 0, -1), [[0, reach], [0, -reach]], rtol=1e-6)


def test_the_discrete_elements_of_a_mixed_action_come_first():
    expected = {"force": [0, 5], "gear": 3, "more": ([-0.25], [1, 0])}
    np.testing.assert_equal(decoded("mixed", 2, 1, 0, -1, 1, 0.5), expected)


@pytest.mark.parametrize("kind", ACTION_SPACES)
def test_any_row_becomes_an_action_that_the_space_contains(kind):
    actions, rng = read_actions(ACTION_SPACES[kind]), np.random.default_rng(0)
    spec = EnvSpec({}, actions.field)
    rows = spec.best_actions(rng.normal(0, 2, (200, spec.action_width)))
    assert all(action in actions.space for action in actions.decode(rows))


@pytest.mark.parametrize(
    ("kind", "algo", "suffix"),
    [
        ("mixed", "ppo", "onnx"),
        ("open", "sac", "onnx"),
        *(pytest.param(k, "ppo", "pt2", marks=pytest.mark.slow) for k in ACTION_SPACES),
        *(pytest.param(k, "ppo", "onnx", marks=pytest.mark.slow) for k in ("many", "scalar")),
    ],
)
def test_a_loaded_policy_and_its_export_act_in_the_environments_units(tmp_path, kind, algo, suffix):
    settings = SMALL | {"env.kwargs.kind": kind}
    run = api.train(Strict, settings, algo=algo, steps=600, local=True, out=tmp_path / "run")
    assert run.summary["updates"] > 0
    export(RunFolder(run.path), "last", file := tmp_path / f"model.{suffix}")
    shown, space = np.float32([[0.3, -0.7]]), ACTION_SPACES[kind]
    if suffix == "onnx":
        (exported,) = onnxruntime.InferenceSession(file).run(None, {"obs": shown})
    else:
        exported = torch.export.load(file).module()(torch.from_numpy(shown))["action"].numpy()
    action = api.load(run, last=True).act(shown[0])
    assert action in space
    assert kind == "mixed" or exported[0, ...] in space
    elements = np.concatenate([np.ravel(leaf.pick(action)) for leaf in leaves(space)])
    np.testing.assert_allclose(exported.ravel(), elements, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("words", "algo", "reason"),
    [
        (["Pendulum-v1"], "ppo", "are continuous"),
        ([*SLOW], "sac", "continuous and the steps are slow"),
        (["Pendulum-v1", "learner.tau=0.1"], "sac", "are continuous"),
        (["continuous_envs:Levers", "policy.clip=0.1"], "ppo", "partly continuous"),
        (["continuous_envs:Strict", "env.kwargs.kind=many"], "ppo", "1,000,000 combinations"),
    ],
)
def test_with_no_algo_the_actions_choose_the_agent_and_the_run_says_so(words, algo, reason):
    request, _ = prepared(request_for(*words))
    assert request.config.algo == algo
    assert reason in request.notices[0]


def test_no_measured_time_chooses_the_agent_of_a_local_run_with_a_step_budget():
    assert prepared(request_for(*SLOW), local=True)[0].config.algo == "ppo"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["Pendulum-v1", "algo=dqn"], "dqn cannot take .* continuous. Use --algo ppo or sac"),
        (["cartpole", "algo=sac"], "sac cannot take .* discrete. Use --algo apex or ppo"),
        (["continuous_envs:Levers", "algo=sac"], "Use --algo ppo"),
        (["cartpole", "policy.clip=0.1"], "apex does not use policy.clip"),
    ],
)
def test_an_agent_that_cannot_take_the_actions_names_one_that_can(words, message):
    with pytest.raises(api.RefusedError, match=message):
        prepared(request_for(*words))


def test_a_missing_mujoco_names_its_extra(rollick, tmp_path):
    (tmp_path / "mujoco.py").write_text("raise ImportError")
    assert 'pip install ".[mujoco]"' in rollick("config", "Hopper-v5").ends_with(2).err
