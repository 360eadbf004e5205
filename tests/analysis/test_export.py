import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from torch.utils import _pytree as pytree

import rollick as api
from rollick.analysis.export import ExportedPolicy, export
from rollick.analysis.policy import score_run
from rollick.core.storage.run_folder import RunFolder
from rollick.envs.leaves import leaves

from helpers import ROOT, SUPPORT
from wild_envs import Anything, Doors

slow = pytest.mark.slow
QUICK = {
    "eval": {"least_steps": 0, "episodes": 1, "final_episodes": 1, "max_episode_steps": 5},
    "actors": {"envs": 2},
}
REPLAY = {"capacity": 300, "warmup_steps": 20, "samples_per_step": 2}
SMALL = QUICK | {"replay": REPLAY, "learner.batch_size": 16}


def onnx_model(run, to):
    export(RunFolder(run.path), "best", to)
    return onnxruntime.InferenceSession(to)


@pytest.mark.parametrize("kind", [k if k < 2 else pytest.param(k, marks=slow) for k in range(18)])
def test_random_spaces_go_through_train_resume_eval_and_export(tmp_path, kind):
    settings = SMALL | {"env.kwargs.kind": kind, "network.precision": "fp32"}
    run = api.train(Anything, settings, steps=150, local=True, out=tmp_path / "run")
    summary = api.resume(run, steps=300, local=True).summary
    assert (summary["env_steps"], summary["updates"]) == (300, (300 - 20) * 2 // 16)
    assert len(score_run(RunFolder(run.path), "last", 2, 0).returns) == 2

    env, policy = Anything(kind), api.load(run)
    observations = [env.reset(seed=seed)[0] for seed in range(3)]
    model = onnx_model(run, tmp_path / "model.onnx")
    parts = [
        np.array([leaf.pick(x) for x in observations]) for leaf in leaves(env.observation_space)
    ]
    actions, q = model.run(
        None, {i.name: x for i, x in zip(model.get_inputs(), parts, strict=True)}
    )
    np.testing.assert_array_equal(actions, [policy.act(x) for x in observations])
    np.testing.assert_allclose(q, [policy.q_values(x) for x in observations], rtol=1e-3, atol=1)


def test_a_mask_from_info_is_an_input_of_both_formats(tmp_path, rollick):
    run = api.train(Doors, SMALL, steps=200, local=True, out=tmp_path / "run")
    rollick("export", "run", "--to", "model.PT2").ends_with(0)
    rooms, masks = np.zeros((3, 1), np.float32), np.eye(3, dtype=np.int8)[[2, 0, 1]]
    with (tmp_path / "model.PT2").open("rb") as file:
        program = torch.export.load(file).module()
    outputs = pytree.tree_map(np.asarray, program(torch.tensor(rooms), torch.tensor(masks)))
    model = onnx_model(run, tmp_path / "model.onnx")
    actions, q = model.run(["action", "q_values"], {"obs": rooms, "action_mask": masks})
    assert actions.tolist() == outputs["action"].tolist() == [2, 0, 1]
    assert (np.isfinite(q) == masks).all()
    np.testing.assert_allclose(q, outputs["q_values"], rtol=1e-4)


@slow
@pytest.mark.parametrize(
    ("target", "algo", "outputs"),
    [
        ("cartpole", "q-learning", ["action", "q_values"]),
        ("Blackjack-v1", "q-learning", ["action", "q_values"]),
        ("cartpole", "reinforce", ["action"]),
    ],
)
def test_other_algorithms_export(tmp_path, target, algo, outputs):
    run = api.train(target, QUICK, algo=algo, steps=1000, local=True, out=tmp_path / "run")
    assert [each.name for each in onnx_model(run, tmp_path / "m.onnx").get_outputs()] == outputs


@slow
def test_a_users_encoder_from_a_file_is_exported_with_the_shops_spaces(tmp_path, rollick):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Mine(torch.nn.Bilinear):\n"
        "    def __init__(self, space):\n"
        "        super().__init__(space['stock'].shape[0], space['tomorrow'].shape[0], 8)\n"
        "    def forward(self, obs):\n"
        "        return super().forward(obs['stock'], obs['tomorrow'])\n"
    )
    words = ("network.encoder=mine.py:Mine", "--steps", 500, "--local", "--out", "run")
    rollick("train", f"{ROOT}/examples/shop.py:Shop", *words).ends_with(0)
    rollick("export", "run", "--to", "shop.onnx").ends_with(0)
    model = onnxruntime.InferenceSession(tmp_path / "shop.onnx")
    assert {each.name: each.shape for each in (*model.get_inputs(), *model.get_outputs())} == {
        "obs.stock": ["batch", 2],
        "obs.tomorrow": ["batch"],
        "obs.action_mask": ["batch", 2, 6],
        "action": ["batch", 2],
        "q_values": ["batch", 36],
    }


@slow
def test_an_atari_model_states_its_preprocessing(tmp_path):
    run = api.train("PongNoFrameskip-v4", SMALL, steps=200, local=True, out=tmp_path / "run")
    model = onnx_model(run, tmp_path / "model.onnx")
    (screens,) = model.get_inputs()
    assert (screens.name, screens.type, screens.shape[1:]) == ("obs", "tensor(uint8)", [4, 84, 84])
    facts = model.get_modelmeta().custom_metadata_map
    assert (facts["environment"], "clipped" in facts["q_values"]) == ("ALE/Pong-v5", True)
    export(RunFolder(run.path), "last", tmp_path / "model.pt2")
    files = {"rollick.json": ""}
    torch.export.load(tmp_path / "model.pt2", extra_files=files)
    assert "84x84" in json.loads(files["rollick.json"])["preprocessing"] == facts["preprocessing"]


def test_a_model_that_disagrees_is_not_written(tmp_path, monkeypatch):
    run, to = RunFolder(shutil.copytree(SUPPORT / "format-1", tmp_path / "run")), tmp_path / "m.pt2"
    export(run, "best", to)
    sound, forward = to.read_bytes(), ExportedPolicy.forward
    monkeypatch.setattr(ExportedPolicy, "forward", lambda self, obs: forward(self, -obs))
    with pytest.raises(api.RefusedError, match="does not agree"):
        export(run, "best", to)
    assert to.read_bytes() == sound
