"""A CUDA graph replays the kernels that it recorded. Whether that is right shows on a CPU too."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from rollick.agents import dqn, ppo, sac
from rollick.core.specs import MASK, EnvSpec, Field, discrete
from rollick.core.types import Transitions
from rollick.learner.pipeline import to_device
from rollick.models import inference

from helpers import config_for

CPU = torch.device("cpu")
SCREENS = EnvSpec({"screen": Field((42, 42), "uint8", stack=4)}, discrete(3))
MIXED = EnvSpec(
    {
        "numbers": Field((5,), "float32"),
        "cell": Field((1,), "int64", categories=(5_000,)),
        "map": Field((3, 9, 9), "uint8", image=True),
        MASK: Field((3,), "bool"),
    },
    discrete(3),
)
CASES = [
    (SCREENS, ("breakout",)),
    (SCREENS, ("breakout", "algo=dqn", "network.precision=fp32")),
    (MIXED, ("Acrobot-v1", "learner.munchausen=0.9")),
]
# These read a tensor on the host, or make one there.
HOST_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh")


class Recorder(TorchDispatchMode):
    """Lists the operations with their numbers, and the memory that they read and did not make."""

    def __init__(self, given):
        super().__init__()
        self.operations, self.borrowed, self._own = [], [], tensors_in(given)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        leaves = pytree.tree_leaves((args, kwargs))
        self.operations.append((operation, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        own = set(map(address, self._own))
        self.borrowed += [t for t in tensors_in(leaves) if address(t) not in own]
        self._own += [t for t in tensors_in(result) if address(t) not in self.addresses]
        return result

    @property
    def addresses(self):
        return list(map(address, self.borrowed))


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.fixture
def recordings(monkeypatch):
    """One for each call of a function that would be a graph on a GPU."""
    made = []

    def graphed(function, device):
        def record(*args):
            with Recorder(args) as recorder:
                made.append(recorder)
                return function(*args)

        return record

    monkeypatch.setattr("rollick.models.network.graphed", graphed)
    return made


def assert_one_graph_would_do(first, later):
    assert not [name for name, _ in first.operations if str(name).split(".")[1] in HOST_OPERATIONS]
    assert first.operations == later.operations
    assert first.addresses == later.addresses != []


def observations(spec, rng):
    return {
        name: rng.integers(200, size=(4, *[f.stack] * bool(f.stack), *f.shape)).astype(f.dtype)
        for name, f in spec.fields.items()
    }


@pytest.mark.parametrize(("spec", "words"), CASES)
def test_an_update_is_the_same_graph_after_a_sync_a_restore_and_a_new_rate(recordings, spec, words):
    config = config_for(*words, "learner.batch_size=4", "learner.target_period_steps=1")
    trainer, rng = dqn.Apex(config, spec).trainer(CPU), np.random.default_rng(0)
    for rate in (1e-3, 5e-4):
        seen, numbers, action = observations(spec, rng), rng.random(4, np.float32), np.arange(4) % 3
        sample = to_device(Transitions(seen, action, numbers, numbers, seen, numbers, {}), CPU)
        trainer.refresh(sample)
        trainer.update(*trainer.prepare(sample), rate)
        trainer.restore(trainer.state())
    assert_one_graph_would_do(*recordings)


@pytest.mark.parametrize(("spec", "words"), CASES)
def test_inference_is_the_same_graph_after_new_weights(recordings, spec, words):
    agent, rng = dqn.Apex(config_for(*words), spec), np.random.default_rng(0)
    network = inference.Inference(agent.network())
    for _ in range(2):
        network.load(agent.network().weights())
        network(observations(spec, rng))
    assert_one_graph_would_do(*recordings)


@pytest.mark.parametrize(
    ("kind", "action", "words"),
    [
        (sac.SAC, Field((2,), "float32"), ("algo=sac", "learner.policy_period=1")),
        (ppo.PPO, Field((2,), "float32", categories=(3,)), ("algo=ppo", "learner.epochs=1")),
    ],
)
def test_sacs_and_ppos_updates_are_the_same_graphs_too(recordings, kind, action, words):
    config, rng = (
        config_for("Pendulum-v1", *words, "learner.batch_size=4"),
        np.random.default_rng(0),
    )
    trainer = kind(config, spec := replace(MIXED, action=action)).trainer(CPU)
    extras = {"following": np.zeros(4, int), "outputs": np.zeros((4, 5), np.float32)}
    for rate in (1e-3, 5e-4):
        seen, numbers, actions = observations(spec, rng), rng.random(4, "f"), np.ones((4, 2), "f")
        sample = to_device(Transitions(seen, actions, numbers, numbers, seen, numbers, extras), CPU)
        trainer.refresh(sample)
        trainer.update(*trainer.prepare(sample), rate)
        trainer.restore(trainer.state())
    half = len(recordings) // 2
    for first, later in zip(recordings[:half], recordings[half:], strict=True):
        assert_one_graph_would_do(first, later)
    assert half == (2 if kind is sac.SAC else 1)
