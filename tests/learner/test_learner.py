import copy
import math
import threading
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from rollick.actors.policies import make_policy
from rollick.actors.rollout import Rollout
from rollick.cluster.parts import WeightBoard
from rollick.core.budget import Budget
from rollick.core.config import LearnerConfig
from rollick.core.errors import NotFiniteError
from rollick.core.types import EnvSpec, Field, Sample
from rollick.envs.factory import make_envs
from rollick.envs.probing import probe
from rollick.learner.device import to_device
from rollick.learner.dqn import DQN
from rollick.learner.loop import Learner
from rollick.learner.optimizer import Optimizer, learning_rate
from rollick.replay.service import Replay

from helpers import NUMBER_SPEC, config_for, numbered_chunk, through_a_file

CPU = torch.device("cpu")


def sample_of(observation, reward):
    count = len(reward)
    return Sample(
        ids=np.arange(count),
        observation=observation,
        action=np.arange(count) % 2,
        reward=np.float32(reward),
        discount=np.full(count, 0.5, np.float32),
        next_observation=observation,
        weight=np.linspace(1, 0.5, count, dtype=np.float32),
        progress=0.0,
    )


def learn(dqn, sample):
    dqn.refresh(to_device(sample, CPU))
    (batch,) = dqn.prepare(to_device(sample, CPU))
    return dqn.update(batch, 1e-3)


class Rig:
    """A learner on a real replay."""

    def __init__(self, *overrides, **overlap):
        config = config_for("cartpole", "replay.warmup_steps=10", *overrides)
        self.replay, self.board = Replay(config, NUMBER_SPEC, Budget(10**4, None, 0)), WeightBoard()
        self.dqn = DQN(config, NUMBER_SPEC, CPU)
        self.learner = Learner(config, self.dqn, CPU, self.replay, self.board, **overlap)

    def train(self, steps, chunk=10):
        with closing(self.learner):
            for first in range(0, steps, chunk):
                assert self.replay.offer(numbered_chunk(first, np.ones(chunk)))
                while self.learner.step():
                    pass
        return self


@pytest.mark.parametrize(("double", "errors"), [(True, [2.0, 0.5]), (False, [4.0, 1.5])])
def test_an_update_against_values_worked_out_on_paper(double, errors):
    plain = "network.dueling=false", "network.scaling=false"
    config = config_for("cartpole", *plain, f"learner.double={double}")
    dqn = DQN(config, NUMBER_SPEC, CPU)
    zeros = {name: np.zeros_like(array) for name, array in dqn.online.weights().items()}
    online, target = ({**zeros, "head.bias": np.float32(q)} for q in ([1, 2], [8, 4]))
    dqn.restore(dqn.state() | {"online": online, "target": target})

    # Double Q bootstraps from 4, the target's value of the online network's choice; plain from 8.
    update = learn(dqn, sample_of({"state": np.zeros((2, 1), np.float32)}, reward=[1, -0.5]))
    assert update.priorities.tolist() == errors
    huber = (1.5 + 0.5 * 0.125) / 2 if double else (3.5 + 0.5 * 1.0) / 2
    assert update.figures["loss"].item() == huber


def test_a_munchausen_update_against_values_worked_out_on_paper():
    plain = "network.dueling=false", "network.scaling=false", "learner.double=false"
    soft = "learner.munchausen=0.5", "learner.munchausen_temperature=1"
    dqn = DQN(config_for("cartpole", *plain, *soft), NUMBER_SPEC, CPU)
    zeros = {name: np.zeros_like(array) for name, array in dqn.online.weights().items()}
    online, target = ({**zeros, "head.bias": np.log(np.float32(q))} for q in ([1, 3], [2, 6]))
    dqn.restore(dqn.state() | {"online": online, "target": target})

    # The policy is (1/4, 3/4), so the bonuses are 0.5 * max(ln 1/4, -1) and 0.5 * ln 3/4.
    # The soft value of the next state is ln(2 + 6), and the discount is 0.5.
    first = 1 - 0.5 + 0.5 * math.log(8) - math.log(1)  # 1.540
    second = 0.5 + 0.5 * math.log(0.75) + 0.5 * math.log(8) - math.log(3)  # 0.297
    update = learn(dqn, sample_of({"state": np.zeros((2, 1), np.float32)}, reward=[1, 0.5]))
    assert update.priorities.tolist() == pytest.approx([first, second])
    assert update.figures["loss"].item() == pytest.approx((first - 0.5 + 0.5 * second**2 / 2) / 2)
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
def test_first_priorities_are_the_learners_own(words):
    sizes = ("actors.envs=2", "actors.chunk_steps=64", "learner.batch_size=32", "n_step=3")
    config = config_for(*words, *sizes, "replay.capacity=1000", "replay.warmup_steps=1")
    spec = probe(config.env)
    dqn, other = (DQN(config.model_copy(update={"seed": seed}), spec, CPU) for seed in (0, 1))
    dqn.restore(dqn.state() | {"target": other.online.weights()})
    board, chunks = WeightBoard(), []
    board.publish(dqn.snapshot())
    sink = SimpleNamespace(progress=0.0, offer=chunks.append)
    policy = make_policy(config, spec, training=True)
    with closing(
        Rollout(config, spec, 0, partial(make_envs, config.env), policy, sink, board)
    ) as actor:
        actor.step()
    replay = Replay(config, spec, Budget(10**4, None, 0))
    replay.offer(chunks[0])
    sample = replay.buffer.sample(1, 32)
    assert learn(dqn, sample).priorities.numpy() == pytest.approx(
        chunks[0].priority[sample.ids], abs=1e-5
    )


def test_the_learning_rate_ramps_up_and_then_decays_to_a_share():
    config = LearnerConfig(learning_rate=2, ramp_updates=4, final_learning_rate_share=0.25)
    moments = [(0, 0), (3, 0), (50, 0.5), (99, 1)]
    assert [learning_rate(config, *moment) for moment in moments] == [0.5, 2, 1.25, 0.5]


def test_gradients_are_clipped():
    dqn = DQN(config_for("cartpole", "learner.max_gradient_norm=0.01"), NUMBER_SPEC, CPU)
    update = learn(dqn, sample_of({"state": np.ones((2, 1), np.float32)}, reward=[50, 50]))
    clipped = torch.nn.utils.get_total_norm([p.grad for p in dqn.online.parameters()])
    assert update.figures["gradient_norm"] > 1
    assert clipped.item() == pytest.approx(0.01, rel=1e-3)


def test_the_target_period_is_in_steps():
    every_ten_steps = ("learner.batch_size=10", "replay.samples_per_step=1")
    rig = Rig(*every_ten_steps, "learner.target_period_steps=501")
    with patch.object(rig.dqn, "_sync_target", wraps=rig.dqn._sync_target) as sync:
        rig.train(5040)
    assert (rig.dqn.updates, sync.call_count) == (503, 1 + 10)  # the first is the calibration's


@pytest.mark.parametrize("overlap", [{}, {"look_ahead": True}, {"read_late": True}])
def test_every_sample_is_learnt_and_broadcast_and_returns_a_priority(overlap):
    rig = Rig("learner.broadcast_period_steps=1", **overlap).train(600, chunk=300)
    snapshot = rig.board.newest()
    assert snapshot.version == rig.replay.status().samples / 128 == 73
    assert snapshot.online.keys() == snapshot.target.keys()
    assert not np.array_equal(snapshot.online["head.bias"], snapshot.target["head.bias"])
    assert (rig.replay.state()["buffer"]["weights"] != 1).mean() > 0.5


def test_looking_ahead_repeats_to_the_bit():
    first, second = (Rig(look_ahead=True).train(1500, chunk=500).dqn.state() for _ in range(2))
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_wide_layer_on_a_second_thread_learns_the_same_to_the_bit(precision):
    words = "learner.batch_size=4", "learner.target_period_steps=1", "learner.max_gradient_norm=0.1"
    config = config_for("breakout", "algo=dueling-dqn", f"network.precision={precision}", *words)
    spec, rng = EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, 2), np.random.default_rng(0)
    screens = {"screen": rng.integers(256, size=(12, 4, 84, 84), dtype=np.uint8)}
    sample = to_device(sample_of(screens, rng.random(12)), CPU)
    with closing(DQN(config, spec, CPU)) as plain, closing(DQN(config, spec, CPU)) as split:
        split.use_a_second_core()
        for dqn in (plain, split, plain, split):
            dqn.refresh(sample)
            for batch, rate in zip(dqn.prepare(sample), (1e-3, 1e-5, 1e-4), strict=True):
                dqn.update(batch, rate)
        np.testing.assert_equal(split.state(), plain.state())
        assert any(thread.name.startswith("wide layer") for thread in threading.enumerate())


def test_a_loss_that_is_not_finite_stops_the_learner_before_it_broadcasts():
    rig = Rig("learner.learning_rate=1e30")
    with pytest.raises(NotFiniteError, match="the learner's"):
        rig.train(300, chunk=300)
    assert rig.board.newest().version == 0


def test_results_that_are_read_late_wait_for_the_next_sample_or_for_a_pause():
    rig = Rig(
        "learner.broadcast_period_steps=10000", "learner.prefetch_samples=128", read_late=True
    )
    rig.replay.offer(numbered_chunk(0, np.ones(26)))  # pays for two batches
    with patch.object(rig.replay, "update_priorities") as delivery:
        moments = [(rig.learner.step(), rig.dqn.updates, delivery.call_count) for _ in range(4)]
    assert moments == [(True, 1, 0), (True, 2, 1), (True, 2, 2), (False, 2, 2)]


def test_a_state_is_refused_if_results_still_unread_are_not_finite():
    rig = Rig("learner.learning_rate=1e30", "learner.broadcast_period_steps=10000", read_late=True)
    rig.replay.offer(numbered_chunk(0, np.ones(100)))
    assert rig.learner.step()
    with pytest.raises(NotFiniteError):
        rig.learner.state()
    with pytest.raises(RuntimeError, match="not fit to keep"):
        rig.learner.state()


def test_the_optimizer_is_torchs_adam_after_clipping():
    config = LearnerConfig(max_gradient_norm=2)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    optimizer, adam = Optimizer(ours, config), torch.optim.Adam(theirs.parameters(), 0.1, eps=4e-5)
    for size in (0.01, 30, 0.1, 5):
        optimizer.step(size * ours(torch.ones(3)).square().sum(), torch.tensor(0.1))
        adam.zero_grad()
        (size * theirs(torch.ones(3)).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_restored_learner_makes_the_same_update():
    spec = EnvSpec({"screen": Field((40, 40), "uint8", stack=4)}, actions=2)
    screens = np.random.default_rng(0).integers(256, size=(4, 4, 40, 40), dtype=np.uint8)
    sample = sample_of({"screen": screens}, reward=[1, 0, 0, 1])
    original, restored = (DQN(config_for("breakout", f"seed={s}"), spec, CPU) for s in (0, 1))
    original.calibrate(to_device(sample, CPU))
    learn(original, sample)
    restored.restore(through_a_file(original.state()))
    for dqn in (original, restored):
        learn(dqn, sample)
    np.testing.assert_equal(restored.state(), original.state())
