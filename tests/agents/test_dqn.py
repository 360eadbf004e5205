import math
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rollick.actors.rollout import Rollout
from rollick.agents.dqn import Apex
from rollick.core.budget import Budget
from rollick.core.config.defaults import Task
from rollick.core.errors import RefusedError
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import Transitions
from rollick.envs.factory import make_envs
from rollick.envs.probe import probe
from rollick.learner.pipeline import to_device
from rollick.training.parts import WeightBoard

from helpers import NUMBER_SPEC, config_for, through_a_file

CPU = torch.device("cpu")


def trainer_for(config, spec, seed=0):
    torch.manual_seed(seed)
    return Apex(config, spec).trainer(CPU)


def sample_of(observation, reward):
    count = len(reward)
    return Transitions(
        observation=observation,
        action=np.arange(count) % 2,
        reward=np.float32(reward),
        discount=np.full(count, 0.5, np.float32),
        next_observation=observation,
        importance=np.linspace(1, 0.5, count, dtype=np.float32),
        extras={},
    )


def learn(dqn, sample):
    dqn.refresh(to_device(sample, CPU))
    (batch,) = dqn.prepare(to_device(sample, CPU))
    return dqn.update(batch, 1e-3)


@pytest.mark.parametrize(("double", "errors"), [(True, [2.0, 0.5]), (False, [4.0, 1.5])])
def test_an_update_against_values_worked_out_on_paper(double, errors):
    plain = "network.dueling=false", "network.scaling=false"
    config = config_for("cartpole", *plain, f"learner.double={double}")
    dqn = trainer_for(config, NUMBER_SPEC)
    zeros = {name: np.zeros_like(array) for name, array in dqn.online.weights().items()}
    online, target = ({**zeros, "head.bias": np.float32(q)} for q in ([1, 2], [8, 4]))
    dqn.restore(dqn.state() | {"online": online, "target": target})

    # Double Q bootstraps from 4, the target's value of the online network's choice; plain from 8.
    update = learn(dqn, sample_of({"state": np.zeros((2, 1), np.float32)}, reward=[1, -0.5]))
    assert update.priorities.tolist() == errors
    huber = (1.5 + 0.5 * 0.125) / 2 if double else (3.5 + 0.5 * 1.0) / 2
    assert update.metrics["loss"].item() == huber


def test_a_munchausen_update_against_values_worked_out_on_paper():
    plain = "network.dueling=false", "network.scaling=false", "learner.double=false"
    soft = "learner.munchausen=0.5", "learner.munchausen_temperature=1"
    dqn = trainer_for(config_for("cartpole", *plain, *soft), NUMBER_SPEC)
    zeros = {name: np.zeros_like(array) for name, array in dqn.online.weights().items()}
    online, target = ({**zeros, "head.bias": np.log(np.float32(q))} for q in ([1, 3], [2, 6]))
    dqn.restore(dqn.state() | {"online": online, "target": target})

    # The policy is (1/4, 3/4), so the bonuses are 0.5 * max(ln 1/4, -1) and 0.5 * ln 3/4.
    # The soft value of the next state is ln(2 + 6), and the discount is 0.5.
    first = 1 - 0.5 + 0.5 * math.log(8) - math.log(1)  # 1.540
    second = 0.5 + 0.5 * math.log(0.75) + 0.5 * math.log(8) - math.log(3)  # 0.297
    update = learn(dqn, sample_of({"state": np.zeros((2, 1), np.float32)}, reward=[1, 0.5]))
    assert update.priorities.tolist() == pytest.approx([first, second])
    assert update.metrics["loss"].item() == pytest.approx((first - 0.5 + 0.5 * second**2 / 2) / 2)
    assert dqn.online.head.bias.grad.tolist() == pytest.approx([-1 / 2, -0.5 * second / 2])


@pytest.mark.parametrize(
    "words",
    [
        ("breakout", "network.precision=fp32"),
        ("cartpole",),
        ("wild_envs:Doors", "env.action_masks=true", "learner.munchausen=0.9"),
    ],
    ids=["munchausen", "double", "both, with masks"],
)
def test_first_priorities_are_the_trainers_own(words):
    sizes = ("actors.envs=2", "actors.chunk_steps=64", "learner.batch_size=32", "n_step=3")
    config = config_for(*words, *sizes, "replay.capacity=1000", "replay.warmup_steps=1")
    spec = probe(config.env)
    dqn, other = (trainer_for(config, spec, seed) for seed in (0, 1))
    dqn.restore(dqn.state() | {"target": other.online.weights()})
    board, chunks, agent = WeightBoard(), [], Apex(config, spec)
    board.publish(dqn.snapshot())
    sink = SimpleNamespace(progress=0.0, add=chunks.append)
    policy, make = agent.training_policy(0, CPU), partial(make_envs, config.env)
    with closing(Rollout(config, 0, make, policy, agent.adder(0, policy), sink, board)) as rollout:
        rollout.step()
    replay = agent.store().build(Budget(10**4, None, 0))
    replay.add(chunks[0])
    sample = replay.buffer.sample(1, 32)
    assert learn(dqn, sample.transitions).priorities.numpy() == pytest.approx(
        chunks[0].priority[sample.ids], abs=1e-5
    )


def test_gradients_are_clipped():
    dqn = trainer_for(config_for("cartpole", "learner.max_gradient_norm=0.01"), NUMBER_SPEC)
    update = learn(dqn, sample_of({"state": np.ones((2, 1), np.float32)}, reward=[50, 50]))
    clipped = torch.nn.utils.get_total_norm([p.grad for p in dqn.online.parameters()])
    assert update.metrics["gradient_norm"] > 1
    assert clipped.item() == pytest.approx(0.01, rel=1e-3)


def test_a_restored_trainer_makes_the_same_update():
    spec = EnvSpec({"screen": Field((40, 40), "uint8", stack=4)}, discrete(2))
    screens = np.random.default_rng(0).integers(256, size=(4, 4, 40, 40), dtype=np.uint8)
    sample = sample_of({"screen": screens}, reward=[1, 0, 0, 1])
    original, restored = (trainer_for(config_for("breakout"), spec, seed) for seed in (0, 1))
    original.calibrate(to_device(sample, CPU))
    learn(original, sample)
    restored.updates = original.updates
    restored.restore(through_a_file(original.state()))
    for dqn in (original, restored):
        learn(dqn, sample)
    np.testing.assert_equal(restored.state(), original.state())


def test_n_step_falls_to_1_over_its_share_of_the_budget():
    falling = config_for("breakout", "n_step=3", "n_step_decay_share=0.4")
    assert [falling.n_step_at(p) for p in (0, 0.19, 0.21, 0.39, 0.4, 1)] == [3, 3, 2, 2, 1, 1]
    assert config_for("cartpole", "n_step=3").n_step_at(1) == 3


def test_no_step_is_lost_or_sent_twice_as_n_step_falls():
    sizes = ("actors.envs=2", "actors.chunk_steps=8", "n_step=3", "n_step_decay_share=0.5")
    config = config_for("MountainCar-v0", *sizes, "gamma=0.5")
    board, chunks, agent = WeightBoard(), [], Apex(config, probe(config.env))
    board.publish(agent.trainer(CPU).snapshot())
    sink = SimpleNamespace(add=lambda chunk: chunks.append(chunk) or True)
    policy, make = agent.training_policy(0, CPU), partial(make_envs, config.env)
    with closing(Rollout(config, 0, make, policy, agent.adder(0, policy), sink, board)) as rollout:
        for progress in (0, 0.3, 0.6):
            sink.progress = progress
            rollout.step()

    # Every step's reward is -1.
    windows = [set(zip(c.columns["reward"], c.columns["discount"], strict=True)) for c in chunks]
    assert windows == [{(-1.75, 0.125)}, {(-1.5, 0.25)}, {(-1, 0.5)}]
    starts = np.concatenate([chunk.columns["observation"][:, 0] for chunk in chunks])
    assert sorted(starts) == list(range(24))


def test_muon_learns_a_known_value():
    config = config_for("cartpole", "learner.muon=true", "learner.batch_size=2")
    dqn = trainer_for(config.changed("learner", target_period_steps=2), NUMBER_SPEC)
    sample = sample_of({"state": np.ones((2, 1), np.float32)}, reward=[1, -1])
    for _ in range(400):
        learn(dqn, sample)
    # With a discount of 0.5, the first action is worth 1 + 2 / 2 and the second -1 + 2 / 2.
    values = dqn.online.preferences({"state": torch.ones(1, 1)})
    assert values[0].tolist() == pytest.approx([2, 0], abs=0.15)


def test_r2d2_refuses_what_it_would_ignore():
    with pytest.raises(RefusedError, match="r2d2 takes only"):
        config_for("breakout", "algo=r2d2", "n_step_decay_share=0.5")


@pytest.mark.parametrize(
    ("budget", "bf16", "is_long"),
    [
        ("steps=1e6", False, True),
        ("steps=999999", True, False),
        ("minutes=10", True, True),
        ("minutes=9.5", True, False),
        ("minutes=20", False, True),
        ("minutes=19.5", False, False),
    ],
)
def test_only_a_long_atari_run_gets_what_starts_slowly(monkeypatch, budget, bf16, is_long):
    monkeypatch.setattr("rollick.agents.dqn.has_bf16", lambda _: bf16)
    config = config_for("breakout", budget)
    own = config.learner.averaging_share, config.learner.muon, config.n_step_decay_share
    assert [bool(setting) for setting in own] == [is_long] * 3


def test_a_subclass_starts_from_apexs_defaults_so_that_the_two_can_be_compared():
    class Unchanged(Apex):
        pass

    task = Task("ALE/Pong-v5", {"minutes": 30})
    assert Unchanged.defaults(task) == Apex.defaults(task)
    assert Unchanged.defaults(task)["learner.muon"]
