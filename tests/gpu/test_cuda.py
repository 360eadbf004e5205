"""These need a GPU, and no Ray. benchmarks/gpu.py compares the update with the CPU's."""

import gymnasium
import numpy as np
import pytest
import torch

from rollick.agents.dqn import Apex
from rollick.cluster.launch import resume, train
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import Transitions
from rollick.learner.pipeline import Download, to_device
from rollick.models.cuda_graphs import graphed
from rollick.models.inference import Inference

from helpers import config_for, request_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
SPEC = EnvSpec({"screen": Field((42, 42), "uint8", stack=4)}, discrete(4))
TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"


def screens(count):
    rng = np.random.default_rng(count)
    return {"screen": rng.integers(256, size=(count, 4, 42, 42), dtype=np.uint8)}


def test_a_graph_follows_its_inputs_and_does_not_overwrite_earlier_results():
    calls, factor = [], torch.ones((), device=CUDA)
    scaled = graphed(lambda x: calls.append(1) or {"y": x * factor}, CUDA)
    results = []
    for value in range(6):
        factor.fill_(value)
        results.append(scaled(torch.full((2,), float(value), device=CUDA)))
    assert [result["y"].tolist() for result in results] == [[n * n] * 2 for n in range(6)]
    assert len(calls) == 3


def test_inference_agrees_with_the_cpu_at_any_size_and_after_new_weights():
    agent = Apex(config_for("breakout", "network.precision=fp32"), SPEC)
    cpu, gpu = (Inference(agent.network(device)) for device in (CPU, CUDA))
    for count in (3, 5, 16, 9, 300, 1):
        weights = agent.network().weights()
        cpu.load(weights)
        gpu.load(weights)
        np.testing.assert_allclose(gpu(screens(count)), cpu(screens(count)), atol=2e-3)


def test_nothing_from_the_upload_to_the_download_waits_for_the_gpu():
    dqn, ones = Apex(config_for("breakout"), SPEC).trainer(CUDA), np.ones(1024, np.float32)
    action = np.zeros(1024, int)
    sample = Transitions(screens(1024), action, ones, ones, screens(1024), ones, {})

    def learn():
        updates = [dqn.update(batch, 1e-4) for batch in dqn.prepare(to_device(sample, CUDA))]
        return Download({"priorities": torch.cat([u.priorities for u in updates])}, CUDA)

    learn()
    torch.cuda.set_sync_debug_mode("error")
    try:
        download = learn()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (download.arrays()["priorities"] > 0).sum() == 1024


@pytest.mark.parametrize(
    "words",
    [
        ("cartpole",),
        ("cartpole", "algo=actor-critic"),
        ("cartpole", "algo=reinforce"),
        ("cartpole", "algo=ppo"),
        ("Pendulum-v1", "algo=ppo", "actors.round_length=16"),
        ("continuous_envs:Levers", "actors.round_length=16"),
        ("Pendulum-v1", "algo=sac", "replay.warmup_steps=500"),
        ("cartpole", "algo=r2d2"),
        ("Pendulum-v1", "algo=ppo", "network.memory=16", "actors.round_length=16"),
        (TAXI,),
        ("breakout", "actors.envs=8", "replay.warmup_steps=1000", "eval.max_episode_steps=50"),
    ],
    ids=" ".join,
)
def test_a_run_trains_on_the_gpu_and_carries_on_on_the_cpu(tmp_path, words):
    request = request_for(*words, "steps=3000", "learner.device=cuda", "eval.clips=0")
    first = train(request, tmp_path / "run", local=True).summary
    assert "learner on cuda" in (tmp_path / "run/train.log").read_text()
    more = {"steps": 4200, "learner.device": "cpu"}
    second = resume(tmp_path / "run", more, local=True).summary
    assert 0 < first["updates"] <= second["updates"]
    assert (first["env_steps"], second["env_steps"]) == (3000, 4200)
