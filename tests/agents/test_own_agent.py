"""An agent in a user's own file gets all that a built-in one does."""

import csv
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import rollick as api
from rollick.agents import Apex, Head
from rollick.core.user_code import load

from helpers import ROOT, request_for, summary_of
from untidy_envs import MaskedByMethod

EXAMPLE = ROOT / "examples/qr_dqn.py"
QUICK = {"eval.clips": 0, "eval.least_steps": 0, "eval.solved_score": None}


@pytest.mark.slow
def test_the_example_solves_cartpole_on_ray_and_resumes_and_exports(rollick, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    rollick("train", "cartpole", "--algo", "qr_dqn.py:QRDQN", "--out", "run").ends_with(0)
    first = summary_of(tmp_path / "run")
    assert first["stop_reason"] == "solved"
    rollick("resume", "run", "--steps", first["env_steps"] + 2000).ends_with(0)
    assert summary_of(tmp_path / "run")["replay_size"] == first["env_steps"] + 2000
    rollick("eval", "run").ends_with(0)
    rollick("export", "run", "--to", "model.onnx").ends_with(0)
    observation = np.float32([0, 0, 0.1, 0.5])
    (q,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["q_values"], {"obs": observation[None]}
    )
    np.testing.assert_allclose(q[0], api.load(tmp_path / "run").q_values(observation), rtol=1e-4)


@pytest.mark.slow
def test_it_is_compared_with_a_built_in_agent(rollick, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    words = ("--algos", "dqn,qr_dqn.py:QRDQN", "--seeds", 1, "--steps", 1500, "--out", "out")
    rollick("compare", "cartpole", "network.quantiles=4", *words).ends_with(0)
    with (tmp_path / "out/runs.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 2
    configs = [path.read_text() for path in tmp_path.glob("out/runs/*/*/config.yaml")]
    assert sorted("quantiles: 4" in text for text in configs) == [False, True]


@pytest.mark.parametrize("local", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_class_without_a_file_trains_resumes_and_loads(tmp_path, local):
    class Silent(Head):
        def forward(self, hidden):
            return super().forward(hidden) * 0

    class Mine(Apex):
        def head(self, width):
            return Silent(width, self.spec.action_count)

    run = api.train("cartpole", QUICK, algo=Mine, steps=1200, local=local, out=tmp_path)
    assert api.resume(run, algo=Mine, steps=1400, local=True).summary["updates"] == 50
    assert api.load(run, algo=Mine).q_values(np.ones(4)).tolist() == [0, 0]
    with pytest.raises(api.RefusedError, match="defined in a script"):
        api.load(run)


def test_its_setting_is_checked_and_is_refused_by_the_others():
    algo = f"algo={EXAMPLE}:QRDQN"
    assert request_for("cartpole", algo, "network.quantiles=3").config.network.quantiles == 3
    with pytest.raises(api.RefusedError, match=r"network\.quantiles"):
        request_for("cartpole", algo, "network.quantiles=0")
    with pytest.raises(api.RefusedError, match=r"unknown setting 'network\.quantiles'"):
        request_for("cartpole", "network.quantiles=3")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mine: ...", "no subclass of rollick.agents.Agent"),
        ("from rollick.agents import NetworkAgent as N\nclass Mine(N): ...", "define trainer"),
        ("class Other: ...", "Mine"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_file_with_no_usable_agent_is_refused(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(api.RefusedError, match=message):
        api.train("cartpole", algo=f"{tmp_path}/mine.py:Mine", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_examples_loss_on_literal_values():
    """The errors are 0.5 and 3 at tau 0.25, and -0.5 and 2 at tau 0.75."""
    loss = load(f"{EXAMPLE}:quantile_huber")(torch.tensor([[0.0, 1]]), torch.tensor([[0.5, 3]]))
    assert loss.item() == (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2


def test_the_manuals_whole_agent_learns(tmp_path):
    page = (ROOT / "docs/agents.md").read_text().partition("## A whole agent")[2]
    (tmp_path / "mine.py").write_text(page.split("```")[1].removeprefix("python"))
    settings, algo = QUICK | {"gamma": 0.5, "n_step": 1}, f"{tmp_path}/mine.py:NStepQ"
    run = api.train(MaskedByMethod, settings, algo=algo, steps=8000, local=True, out=tmp_path / "r")
    assert run.score == 5
